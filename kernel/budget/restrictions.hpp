// Restrictions: states that allow less than a given one, but can finish as soon.
//
// Whatever finishes a restriction finishes the true state too, so one witness serves all the states
// that share a restriction. That is what keeps a budget cheap. There are two ways to make one.
//
// `pare` drops what a hurried finish would never use. In an object with optional members a and b
// and a required z, the states after `{"a":"x` and after `{"b":"yy` differ, but both are pared to
// `"`, then z, then `}`.
//
// `forget` drops the text of a key, without which each token would lead to a state of its own. In a
// set of at least two strings, `["cat` and `["dog` both become "the rest of any string, and then
// only `""`": a few short keys are reserved, and any key that cannot be one of them is forgotten.
#pragma once

#include "parser/parser.hpp"

namespace formcast {

class Restrictions {
  public:
    Restrictions(Resources& resources, Expressions& exprs, const Rules& rules, Parser& parser,
                 const Vocabulary& vocabulary)
        : exprs_(exprs),
          rules_(rules),
          parser_(parser),
          has_gaps_(vocabulary.has_gaps()),
          pared_heads_(resources.pool),
          reserved_(resources.pool) {}

    Id pare(Id state) {
        return parser_[state].pared != kNone ? parser_[state].pared : pare_afresh(state);
    }

    // The same for a terminal's state. It gives kEmpty if the terminal may as well end here.
    Id pare_terminal(Id expr);

    // Where no keys can be reserved, the result is an `Approximation` and no restriction.
    Id forget(Id state) { return parser_[state].remembers ? forget_keys(state) : state; }

    // Whether a terminal's state takes a class of characters, rather than a few marks.
    static bool is_wide(const Expr& expr) { return expr.first->count() >= 8; }

  private:
    Id pare_afresh(Id state);
    Id unspaced(Id expr);
    Id pare_frame(Id frame, unsigned depth);
    Id forget_keys(Id state);
    Id reserved_keys(Id member);

    Expressions& exprs_;
    const Rules& rules_;
    Parser& parser_;
    bool has_gaps_;  // then what is dropped could be all that the vocabulary can spell
    Memo<Id> pared_heads_;
    Memo<Id> reserved_;
};

}  // namespace formcast
