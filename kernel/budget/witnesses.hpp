// Witnesses: tokens that finish the text from a state, and so prove that a budget is enough.
//
// The fewest bytes are not the fewest tokens. For /x( [a-z]{3}){2}/, `x aaa aaa` may take five
// tokens where `x the the` takes three. So a witness is made in two passes. The first writes a text
// greedily, each time by the token that leaves the least to write. The second, from the end
// backwards, cuts that text into the fewest tokens, as a unigram tokenizer's Viterbi pass does.
//
// The text from a state does not depend on how it was reached, so witnesses share their tails, and
// a new state costs only the few tokens up to a known one.
#pragma once

#include "budget/restrictions.hpp"

namespace formcast {

// A place in a witness's text.
struct Link {
    Symbol symbol = 0;    // a byte, or kSpecial plus a token that is kept whole
    TokenId token = 0;    // the first of the fewest that spell the text from here on
    Length cost = 0;      // how many those are, or kNever
    bool keyed = false;   // the text has free keys, so few other states will share it
    bool unsure = false;  // the text depends on a key that was forgotten
    const Link* next = nullptr;
    const Link* after_token = nullptr;
};

class Witnesses {
  public:
    Witnesses(Resources& resources, Parser& parser, Restrictions& restrictions,
              const Vocabulary& vocabulary)
        : resources_(resources),
          parser_(parser),
          restrictions_(restrictions),
          vocabulary_(vocabulary),
          trie_(vocabulary.trie()) {}

    // How many tokens the state's witness has: at most its length, or kNever if the vocabulary
    // cannot spell the text.
    Length cost(Id state);

    // The witness. It is empty where the cost is just the state's length, a token for each byte.
    std::vector<TokenId> tokens(Id state);

    // Whether it is as good for each state that `Restrictions::forget` takes to this one.
    bool serves_all(Id state);

    // About how much work the witness took, if nothing was cached but the tails that are shared.
    size_t effort(Id state);

    // The symbol that the shortest way to finish starts with. The state cannot end yet.
    Symbol next_symbol(Id state);

  private:
    class GreedyChoice;

    const Link* sure_link(Id state);
    const Link& link(Id state);
    const Link* prepend(Link link, const Link* rest);

    Resources& resources_;
    Parser& parser_;
    Restrictions& restrictions_;
    const Vocabulary& vocabulary_;
    const Trie& trie_;
};

}  // namespace formcast
