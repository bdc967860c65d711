#include "mask/slices.hpp"

namespace formcast {

class Slices::Cut {
  public:
    Cut(const Trie& trie, const Guarantee& guarantee, bool whole)
        : trie_(trie), classes_(guarantee.classes), whole_(whole) {
        visit_children(trie[Trie::kRoot], guarantee.length, kBoundary);
    }

    std::vector<Run> covered;
    std::vector<Slice::Entry> rest;

  private:
    static constexpr Lead kBoundary{0, 0, 0};

    // `unfinished` tells how many bytes the last character still lacks, and what the next may be.
    void visit_children(const Trie::Node& parent, Length room, Lead unfinished) {
        for (Id id = parent.children; id < parent.children + parent.child_count; ++id) {
            const Trie::Node& node = trie_[id];
            if (unfinished == kBoundary && !(whole_ && node.splits) &&
                Guarantee{classes_, room}.covers(node)) {
                cover(node.run);
                continue;
            }
            bool fits = unfinished == kBoundary
                            ? classes_.has(CharClasses::of(node.byte))
                            : unfinished.low <= node.byte && node.byte <= unfinished.high;
            size_t place = rest.size();
            rest.push_back({id, 0, fits && room > 0, node.byte});
            bool left_own = false;
            if (rest[place].covered) {
                unsigned length = unfinished.length;
                Lead next{0, 0x80, 0xBF};
                if (unfinished == kBoundary && node.byte >= 0x80)
                    next = *utf8_lead(node.byte), length = next.length;
                next.length = length - (length > 0);
                Run own = trie_.own(node);
                left_own = whole_ && next.length && own.start != own.end;
                if (!left_own) cover(own);
                visit_children(node, room - (room != kLong), next.length ? next : kBoundary);
            }
            // A whole subtree of covered tokens may start within a character.
            if (rest[place].covered && rest.size() == place + 1 && !left_own) rest.pop_back();
            else rest[place].end = static_cast<uint32_t>(rest.size()) & 0x7FFFFF;
        }
    }

    void cover(Run run) {
        if (!covered.empty() && covered.back().end == run.start) covered.back().end = run.end;
        else covered.push_back(run);
    }

    const Trie& trie_;
    CharClasses classes_;
    bool whole_;
};

const Slice& Slices::of(const Guarantee& guarantee) {
    uint64_t hash = hash_of(guarantee.classes.low, guarantee.classes.high, guarantee.length);
    Id id = index_.find(hash, [&](Id other) { return slices_[other].guarantee == guarantee; });
    if (id != kNone) return slices_[id];
    Cut cut(vocabulary_.trie(), guarantee, whole_characters_);
    resources_.fuel.spend(1000 + cut.rest.size() / 8);
    Word* bits = resources_.pool.allocate<Word>(vocabulary_.words());
    vocabulary_.write_runs(cut.covered, bits);
    return slices_[index_.insert(hash,
                                 slices_.add(guarantee, bits, resources_.pool.keep_all(cut.rest)))];
}

}  // namespace formcast
