// Plateaus: runs of characters that make no difference to the way to finish.
//
// In a string of at most 60 characters, each letter leads to a new state, but all of those are
// pared to `"`. So any token of letters, spaces and the like either lands there or is too long,
// and the trie needs no walk for it. A few stairs may lead up to a plateau: in a string of at least
// 3 characters, such a token has one of three landings, by its number of characters alone.
#pragma once

#include "budget/restrictions.hpp"
#include "mask/transition_tables.hpp"

namespace formcast {

// A text of n whole characters of these classes is refused, or is pared as `stairs[n - 1]` is.
struct Plateau {
    CharClasses classes;
    View<Id> stairs;          // none if there is no plateau
    bool levels_off = false;  // whether the last serves for all longer texts too

    bool is_flat() const { return levels_off && stairs.size() == 1; }
};

class Plateaus {
  public:
    Plateaus(Resources& resources, Expressions& exprs, TransitionTables& tables, Parser& parser,
             Restrictions& restrictions, const Vocabulary& vocabulary)
        : pool_(resources.pool),
          exprs_(exprs),
          tables_(tables),
          parser_(parser),
          restrictions_(restrictions),
          longest_token_(vocabulary.longest_token()),
          of_states_(resources.pool),
          of_terminals_(resources.pool) {}

    const Plateau& of(Id state) {
        return of_states_.get(state, [&] { return find(state); });
    }

  private:
    Plateau find(Id state);
    void sort_terminals(Id state, SmallVector<Id>& wide, ByteSet& others);
    CharClasses level_classes(Id expr);
    CharClasses widest_step(Id expr);
    CharClasses classes_to(Id expr, Id target);

    Pool& pool_;
    Expressions& exprs_;
    TransitionTables& tables_;
    Parser& parser_;
    Restrictions& restrictions_;
    Length longest_token_;
    Memo<Plateau> of_states_;
    Memo<CharClasses> of_terminals_;
};

}  // namespace formcast
