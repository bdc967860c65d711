// What a matcher asks near the end of its budget: which tokens leave room to finish, and how.
//
// A greedy witness answers at each step. Where that is not good enough, because the budget is too
// small for it from the start or the vocabulary cannot spell it, a best-first search over landings
// looks further. It takes each state's witness as the estimate of what is left, so the best plan
// so far is always a whole one. With
//
//   qzxj | international trade
//
// the greedy witness is q z x j, as `international` leaves more to write than `q` does. The search
// sees that one more token finishes it, and gives those two.
#pragma once

#include "budget/landings.hpp"

namespace formcast {

// Tokens that finish a text. Where there are fewer than `cost`, a token for each byte does the
// rest.
struct Plan {
    Length cost = kNever;
    std::vector<TokenId> tokens;
};

class Planner {
  public:
    Planner(Resources& resources, Expressions& exprs, TransitionTables& tables, const Rules& rules,
            Parser& parser, const Vocabulary& vocabulary)
        : resources_(resources),
          parser_(parser),
          vocabulary_(vocabulary),
          restrictions_(resources, exprs, rules, parser, vocabulary),
          witnesses_(resources, parser, restrictions_, vocabulary),
          plateaus_(resources, exprs, tables, parser, restrictions_, vocabulary),
          landings_(resources, exprs, parser, restrictions_, plateaus_, witnesses_, vocabulary),
          searched_costs_(resources.pool) {}

    // The first plan found with at most `enough` tokens, or else the best.
    Plan plan(Id state, Length enough);

    // The state whose plan serves after `token`.
    Id landing(Id state, TokenId token) { return landings_.after(state, token); }

    // The cost of `plan(state, kLong)`.
    Length cost(Id state);

    // Clears from the state's mask the tokens that leave no way to finish within `tokens_left`.
    void clear_too_costly(Id state, Length tokens_left, Word* words);

    // If so, `clear_too_costly` would clear nothing.
    bool all_fit(Id state, Length tokens_left);

    Symbol next_symbol(Id state) { return witnesses_.next_symbol(state); }

  private:
    bool fits(const Landing& landing, Length tokens_left);
    TokenId allowed_token(Id state, const Landing& landing);

    Resources& resources_;
    Parser& parser_;
    const Vocabulary& vocabulary_;
    Restrictions restrictions_;
    Witnesses witnesses_;
    Plateaus plateaus_;
    Landings landings_;
    Memo<Length> searched_costs_;
};

}  // namespace formcast
