// The tokens that a parser state allows, put together from the summaries of its terminals.
//
// A token may cross several terminals: `",` ends a string and reads a comma. So a mask starts each
// item's terminal at the start of every token, and takes the tokens that end inside it. Where
// others leave it, the terminals that follow start in their turn, until no token is left. The
// architecture page works one through.
#pragma once

#include "mask/summaries.hpp"
#include "parser/parser.hpp"

namespace formcast {

// A recipe, applied in this order. It shares its bits and lists with many other masks.
struct Mask {
    const Word* base = nullptr;
    View<TokenId> not_in_base;
    View<const Word*> layers;
    View<View<TokenId>> lists;
    View<TokenId> vetoed;  // they would repeat a key, or leave none to finish with

    Length reach = 0;       // after any of its tokens, the text can be finished within this length
    bool near_cap = false;  // it may hold tokens that a capture's cap forbids

    void write(Word* words, size_t count) const;
};

class Masks {
  public:
    Masks(Resources& resources, Expressions& exprs, TransitionTables& tables, Parser& parser,
          const Vocabulary& vocabulary)
        : resources_(resources),
          exprs_(exprs),
          parser_(parser),
          vocabulary_(vocabulary),
          summaries_(resources, exprs, tables, vocabulary) {}

    const Mask& of(Id state);

  private:
    class Builder;

    const Word* united(const Word* a, const Word* b);

    Resources& resources_;
    Expressions& exprs_;
    Parser& parser_;
    const Vocabulary& vocabulary_;
    Summaries summaries_;
    std::map<std::pair<const Word*, const Word*>, const Word*> unions_;
    std::vector<Word> scratch_;
};

}  // namespace formcast
