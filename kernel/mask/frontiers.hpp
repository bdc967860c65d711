// Frontiers: sets of trie nodes at which a terminal can start in the middle of a token.
//
// A string ends within the tokens `",` and `x"}`. So what follows the string starts at the
// frontier of their last bytes, `,` and `}`.
#pragma once

#include "util/small_vector.hpp"
#include "util/tables.hpp"
#include "vocab/trie.hpp"

namespace formcast {

inline constexpr Id kNowhere = 0;

// A node's own byte is the first that the terminal reads. Frontiers are interned, so what is
// worked out for one serves every grammar that reaches it.
class Frontiers {
  public:
    using Entry = uint32_t;  // a node's byte and then its id, so that they sort by byte

    Frontiers(Resources& resources, const Trie& trie)
        : trie_(trie), lists_(resources), bytes_(resources.pool) {
        bytes_.add();
        SmallVector<Entry> starts;
        trie.each_child(trie[Trie::kRoot], ByteSet::all(), [&](Id id) { starts.push(entry(id)); });
        root_ = intern(starts);
    }

    Id root() const { return root_; }  // the start of every token
    const ByteSet& bytes(Id frontier) const { return bytes_[frontier]; }
    View<Entry> entries(Id frontier) const { return lists_[frontier]; }
    Entry entry(Id node) const { return Entry{trie_.byte(node)} << 24 | node; }

    // The entries are in order, and distinct.
    Id intern(View<Entry> entries) {
        Id id = lists_.intern(entries);
        while (bytes_.size() <= id) {
            ByteSet bytes;
            for (Entry entry : lists_[bytes_.size()]) bytes.add(entry >> 24);
            bytes_.add(bytes);
        }
        return id;
    }

    // Calls visit(node) for each node whose byte is in `wanted`.
    template <class Visit>
    void each(Id frontier, const ByteSet& wanted, Visit visit) const {
        View<Entry> all = entries(frontier);
        auto next = all.begin();
        (bytes(frontier) & wanted).each([&](uint8_t byte) {
            if (*next >> 24 != byte) next = std::lower_bound(next, all.end(), Entry{byte} << 24);
            for (; next != all.end() && *next >> 24 == byte; ++next) visit(*next & 0xFFFFFF);
        });
    }

  private:
    const Trie& trie_;
    Lists lists_;
    Arena<ByteSet> bytes_;
    Id root_;
};

}  // namespace formcast
