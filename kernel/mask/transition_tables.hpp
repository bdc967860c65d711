// Transition tables, for the terminal states that walks of the trie keep visiting.
//
// A table has the next state for each byte, in place of a list of edges. It also has guarantees
// about whole texts. For /[a-z]{0,5}"/, any text of [a-z] with at most 5 bytes stays inside, so a
// subtree that has only those letters and that height needs no walk.
#pragma once

#include "regex/expressions.hpp"
#include "vocab/vocabulary.hpp"

namespace formcast {

// Any text of these classes, and of at most this length, stays within the terminal.
struct Guarantee {
    CharClasses classes;
    Length length = 0;

    bool operator==(const Guarantee&) const = default;

    bool covers(const Trie::Node& node) const {
        return node.below.within(classes) && (length == kLong || node.fits(length));
    }
};

struct TransitionTable {
    Guarantee loop;     // the classes that lead back to this state
    Guarantee lasting;  // the classes that never fail, as far as was looked
    Guarantee brief;    // more classes, up to the first depth at which some fail
    // Whether that depth is a count of characters: no longer text of those classes fits, and the
    // terminal ends within none.
    bool counts = false;
    Length reach;  // after a text that they cover, the terminal can be finished within this length
    std::array<Id, 256> next;

    // Whether the node's whole subtree stays within the terminal, and so needs no walk.
    bool covers(const Trie::Node& node) const {
        return loop.covers(node) || lasting.covers(node) || brief.covers(node);
    }
};

class TransitionTables {
  public:
    TransitionTables(Resources& resources, Expressions& exprs, const ByteSet& alphabet)
        : resources_(resources), exprs_(exprs), alphabet_(alphabet), on_chars_(resources.pool) {}

    const TransitionTable* make(Id expr);

    struct CharEdge {
        CharClasses classes;
        Id target;
    };

    // Where a state goes on whole characters.
    struct CharTransitions {
        CharClasses live;      // it takes every character of these classes
        CharClasses possible;  // it may take some
        View<CharEdge> edges;
    };

    const CharTransitions& on_chars(Id expr);

  private:
    bool finish_character(Id expr, Lead lead, SmallVector<Id>& targets);
    void explore(Id expr, CharClasses classes, TransitionTable& table);

    Resources& resources_;
    Expressions& exprs_;
    ByteSet alphabet_;
    Memo<CharTransitions> on_chars_;
};

}  // namespace formcast
