// Summaries by one walk of the trie.
#include "summaries.hpp"

namespace formcast {
namespace {

constexpr uint16_t kHot = 48;  // visits before a state is worth a row

}  // namespace

class Summaries::Walk {
  public:
    explicit Walk(Summaries& owner) : owner_(owner), exprs_(owner.exprs_), trie_(owner.trie_) {}

    Summary run(Id expr, Id frontier) {
        const Expr& start = exprs_[expr];
        owner_.frontiers_.each(frontier, *start.first, [&](Id node) { visit(node, expr); });
        exits_.sort_unique();
        // A token may also stop within the last character of a subtree that was taken whole.
        Summary summary{.exits = owner_.frontiers_.intern(exits_),
                        .reach = start.plain ? start.slack : plus(reach_, 3)};
        owner_.store_tokens(summary, runs_);
        return summary;
    }

  private:
    // Reads the node's byte in `state`. Returns whether all the tokens below stay in the terminal.
    bool visit(Id id, Id state) {
        const Trie::Node& node = trie_[id];
        Expr& from = exprs_[state];
        if (++visits_ % 16 == 0) owner_.resources_.fuel.spend();
        if (!from.row && ++from.heat >= kHot && from.kind != Expr::Text)
            from.row = owner_.add_row(state);
        if (from.row && node.below.within(from.row->loop)) {
            reach_ = std::max(reach_, from.shortest);
            take(node.run);
            return true;
        }
        Id next = from.row ? from.row->next[node.byte] : exprs_.next(state, node.byte);
        if (next == kNothing) return false;
        const Expr& to = exprs_[next];
        reach_ = std::max(reach_, to.shortest);
        take(trie_.own(node));

        unsigned inside = 0;
        if (to.nullable) {
            // Where all the tokens below are allowed anyway, what follows the terminal can add
            // none.
            for (Id child = node.children; child < node.children + node.child_count; ++child) {
                if (to.first->has(trie_.byte(child)) && visit(child, next)) ++inside;
                else exits_.push(owner_.frontiers_.entry(child));
            }
        } else {
            trie_.each_child(node, *to.first, [&](Id child) { inside += visit(child, next); });
        }
        return inside == node.child_count;
    }

    void take(Run run) {
        if (!runs_.empty() && runs_.back().end == run.start) runs_.back().end = run.end;
        else if (run.start != run.end) runs_.push(run);
    }

    Summaries& owner_;
    Expressions& exprs_;
    const Trie& trie_;
    SmallVector<Run, 64> runs_;
    SmallVector<Frontiers::Entry, 256> exits_;
    Length reach_ = 0;
    unsigned visits_ = 0;
};

Summaries::Summaries(Resources& resources, Expressions& exprs, const Vocabulary& vocabulary)
    : resources_(resources),
      exprs_(exprs),
      vocabulary_(vocabulary),
      trie_(vocabulary.trie()),
      frontiers_(resources, trie_),
      summaries_(resources.pool),
      endless_(resources.pool) {}

Summary Summaries::summarize(Id expr, Id frontier) {
    resources_.fuel.spend(2);
    if (auto summary = from_fewer_exceptions(expr, frontier)) return *summary;
    if (auto summary = from_looser_counts(expr, frontier)) return *summary;
    return Walk(*this).run(expr, frontier);
}

const Row* Summaries::add_row(Id expr) {
    Row row;
    for (ByteSet left = ByteSet::all(); !left.empty();) {
        ByteSet same = left;
        Id next = exprs_.next(expr, left.lowest(), same);
        same.each([&](uint8_t byte) { row.next[byte] = next; });
        left &= ~same;
    }
    row.loop = loop_letters(expr, vocabulary_.alphabet(), [&](Id from, uint8_t byte) {
        return from == expr ? row.next[byte] : exprs_.next(from, byte);
    });
    resources_.fuel.spend(16);
    return resources_.pool.keep(row);
}

void Summaries::store_tokens(Summary& summary, std::span<Run> runs) {
    // Runs overlap where one node of a frontier lies below another.
    if (!std::ranges::is_sorted(runs)) std::ranges::sort(runs);
    size_t count = 0;
    for (uint32_t end = 0; Run& run : runs) {
        run = {std::max(run.start, end), std::max(run.end, end)};
        count += run.end - run.start;
        end = run.end;
    }
    resources_.fuel.spend(count / 128);
    if (count <= kFewTokens) {
        TokenId* next = resources_.pool.allocate<TokenId>(count);
        summary.tokens = {next, count};
        for (Run run : runs) next = std::ranges::copy(trie_.tokens(run), next).out;
        return;
    }
    Word* bits = resources_.pool.allocate<Word>(vocabulary_.words());
    uint32_t total = trie_[Trie::kRoot].run.end;
    if (count <= total / 2) {
        std::fill_n(bits, vocabulary_.words(), 0);
        for (Run run : runs) {
            for (TokenId token : trie_.tokens(run)) set_bit(bits, token);
        }
    } else {
        std::ranges::copy(vocabulary_.text_mask(), bits);
        uint32_t end = 0;
        for (Run run : runs) {
            for (TokenId token : trie_.tokens({end, run.start})) clear_bit(bits, token);
            end = run.end;
        }
        for (TokenId token : trie_.tokens({end, total})) clear_bit(bits, token);
    }
    summary.bits = bits;
}

const Word* Summaries::solid(const Summary& summary) {
    if (summary.tokens.empty()) return summary.bits;
    resources_.fuel.spend(vocabulary_.words() / 64);
    Word* bits = resources_.pool.allocate<Word>(vocabulary_.words());
    std::copy_n(summary.bits, vocabulary_.words(), bits);
    for (TokenId token : summary.tokens) clear_bit(bits, token);
    return bits;
}

}  // namespace formcast
