// A group of tokens that lead to one restriction of a state. See landings.hpp.
#pragma once

#include "util/pool.hpp"
#include "util/small_vector.hpp"

namespace formcast {

// It may also hold tokens that the state does not allow.
struct Landing {
    Id state;  // kDead if they would pass the cap of a capture
    View<View<TokenId>> tokens;
    // Or else those of `bulk` that are in `within` and not in `without`, less any that another
    // landing lists. Those two may be null.
    const Word* bulk = nullptr;
    const Word* within = nullptr;
    const Word* without = nullptr;

    Word bulk_word(size_t i) const {
        return bulk[i] & (within ? within[i] : ~Word{0}) & ~(without ? without[i] : 0);
    }
};

// Sorts runs of tokens by their landings.
class Grouping {
  public:
    void add(Id state, View<TokenId> tokens) {
        if (state == last_state_ &&
            std::to_address(entries_.back().tokens.end()) == tokens.data()) {
            View<TokenId>& last = entries_.back().tokens;
            last = {last.data(), last.size() + tokens.size()};
            return;
        }
        Id group = states_.number(last_state_ = state);
        if (group == sizes_.size()) sizes_.push(0);
        ++sizes_[group];
        entries_.push({group, tokens});
    }

    // The landings of `others`, and then these.
    View<Landing> keep(Pool& pool, View<Landing> others = {}) {
        Landing* all = pool.allocate<Landing>(others.size() + sizes_.size());
        Landing* landings = std::ranges::copy(others, all).out;
        View<TokenId>* place = pool.allocate<View<TokenId>>(entries_.size());
        SmallVector<View<TokenId>*, 64> next;
        for (Id group = 0; group < sizes_.size(); place += sizes_[group++]) {
            landings[group] = {low_of(states_.key(group)), {place, sizes_[group]}};
            next.push(place);
        }
        for (auto [group, tokens] : entries_) {
            *next[group]++ = tokens;
        }
        return {all, others.size() + sizes_.size()};
    }

  private:
    struct Entry {
        Id group;
        View<TokenId> tokens;
    };

    Numbering states_;
    SmallVector<uint32_t, 64> sizes_;
    SmallVector<Entry, 64> entries_;
    Id last_state_ = kNone;
};

}  // namespace formcast
