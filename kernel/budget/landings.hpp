// Landings: the tokens that a state allows, grouped by the restriction that each leads to.
//
// Near the end of a budget, a token is allowed only if a witness after it fits. There are 100,000
// tokens but only a few dozen landings, so those are what is priced. In the string of {"a": "…"}:
//
//   tokens                 landing        witness
//   x  the  ing  é  …      "}             "}
//   "  ."  )"  …           }              }
//   \                      an escape      ""  }
//   "}  ."}                the end
//
// Most tokens are on a plateau, and are taken all at once as a slice of the vocabulary. Only the
// few thousand others are walked, and within a string that is done once for all grammars. Keys are
// forgotten on the way, and the true state is asked only about the tokens to which that could
// matter.
#pragma once

#include "budget/landing.hpp"
#include "budget/plateaus.hpp"
#include "budget/witnesses.hpp"
#include "mask/slices.hpp"

namespace formcast {

class Landings {
  public:
    Landings(Resources& resources, Expressions& exprs, Parser& parser, Restrictions& restrictions,
             Plateaus& plateaus, Witnesses& witnesses, const Vocabulary& vocabulary)
        : resources_(resources),
          exprs_(exprs),
          slices_(resources, vocabulary, true),
          parser_(parser),
          restrictions_(restrictions),
          plateaus_(plateaus),
          witnesses_(witnesses),
          vocabulary_(vocabulary),
          terminal_walks_(resources.pool),
          walks_(resources.pool),
          landings_(resources.pool),
          exact_landings_(resources.pool) {}

    // Of each token that the state allows, but the end tokens where it can end.
    View<Landing> of(Id state);

    // The same with no key forgotten. Where bytes are missing, this alone needs no witnesses.
    View<Landing> exactly(Id state);

    // The state of the landing that an allowed token is in.
    Id after(Id state, TokenId token);

  private:
    class Walk;

    // A trie node at which a walk stopped, with the number of bytes and the state before its own.
    struct Stop {
        Id node;
        uint32_t depth;
        Id state;
    };

    struct Walked {
        View<Landing> landings;
        View<Stop> stops;  // their subtrees are in no landing yet
    };

    View<Landing> complete(Id state, const Walked& shared);
    Id sole_terminal(Id state);
    Id with_terminal(Id state, Id expr);
    const Walked& terminal_walk(Id expr);
    bool stands_for_all(Id state, Id node);
    // The landing of a token whose last byte leads to `state`.
    Id settle(Id state) { return restrictions_.pare(parser_.tick(state)); }
    Id true_landing(Id state, TokenId token) {
        return restrictions_.pare(parser_.read(state, token));
    }

    Resources& resources_;
    Expressions& exprs_;
    Slices slices_;
    Parser& parser_;
    Restrictions& restrictions_;
    Plateaus& plateaus_;
    Witnesses& witnesses_;
    const Vocabulary& vocabulary_;
    Memo<Walked> terminal_walks_;  // by expression
    Memo<Walked> walks_;           // by state, without the texts of its keys
    Memo<View<Landing>> landings_, exact_landings_;
};

}  // namespace formcast
