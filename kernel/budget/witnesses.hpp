// Witnesses: tokens that finish the text from a state, and so prove that a budget is enough.
#pragma once

#include "parser/parser.hpp"

namespace formcast {

// The tokens of one run, and the cost of the state that each leads to.
struct Priced {
    Run run;
    Length cost;
};

class Witnesses {
  public:
    Witnesses(Resources& resources, Parser& parser, const Vocabulary& vocabulary)
        : resources_(resources),
          parser_(parser),
          vocabulary_(vocabulary),
          trie_(vocabulary.trie()),
          links_(resources.pool),
          detours_(resources.pool),
          prices_(resources.pool),
          loops_(resources.pool) {}

    // How many tokens the state's witness has, or kNever.
    Length cost(Id state) {
        return parser_[state].cost != kUnknown ? parser_[state].cost : find_cost(state);
    }

    // The witness. It is empty where the cost is just the state's length, a token for each byte.
    std::vector<TokenId> tokens(Id state);

    // The symbol that the shortest way to finish starts with. The state cannot end yet.
    Symbol next_symbol(Id state);

    // The state whose witness serves after `token`: the true one, or one that many tokens share.
    Id landing(Id state, TokenId token);

    // The cost of `landing` for each text token that the state allows.
    View<Priced> prices(Id state);

  private:
    class PriceWalk;

    // A state on a shortest way to finish, and the fewest tokens that spell the rest of that way.
    struct Link {
        Symbol symbol = 0;
        Symbol filler = 0;  // leads to the same state, and may take fewer tokens for a long run
        const Link* next = nullptr;
        bool unsure = false;  // the way depends on a key that was forgotten
        Length cost = 0;
        TokenId token = 0;
        const Link* after_token = nullptr;
    };

    bool serves_all(Id shared);
    Length find_cost(Id state);
    Length direct_cost(Id state);
    const Link& link(Id state);
    Symbol filler(Id state, Symbol symbol);
    void segment(Link& link) const;
    std::optional<View<TokenId>> detour(Id state);

    Resources& resources_;
    Parser& parser_;
    const Vocabulary& vocabulary_;
    const Trie& trie_;
    Memo<Link> links_;
    Memo<std::optional<View<TokenId>>> detours_;
    Memo<View<Priced>> prices_;
    Memo<CharClasses> loops_;
};

}  // namespace formcast
