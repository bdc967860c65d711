// Steps by a whole token, which make no states and no expressions for the places within it.
//
// Where the text is all but fixed, as in the key "address", only a few tokens ever come. Reading
// `address` byte by byte would make six states at which no sequence ever stops. So a state's first
// few tokens move its items across all their bytes at once, and each is cached as one edge.
#pragma once

#include "parser/parser.hpp"

namespace formcast {

// A cached step by a token, in a list that only ever grows at its head.
struct TokenEdge {
    TokenId token;
    Id target;
    const TokenEdge* next;
};

class TokenTransitions {
  public:
    TokenTransitions(Resources& resources, Expressions& exprs, Parser& parser,
                     const Vocabulary& vocabulary)
        : resources_(resources), exprs_(exprs), parser_(parser), vocabulary_(vocabulary) {}

    // The state after `token` if that is known already, else kNone. Needs no lock.
    Id peek(Id state, TokenId token) const;

    // Gives what `Parser::read` would.
    Id read(Id state, TokenId token);

  private:
    Id read_to_an_end(Id state, std::string_view& text);
    size_t quiet_run(View<Item> items, std::string_view text) const;
    Approximation advance_by_run(Parser::Items& items, std::string_view run);

    Resources& resources_;
    Expressions& exprs_;
    Parser& parser_;
    const Vocabulary& vocabulary_;
};

}  // namespace formcast
