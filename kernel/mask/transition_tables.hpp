// What lets a walk of the trie go quickly through a terminal state that it keeps visiting.
#pragma once

#include "regex/expressions.hpp"
#include "vocab/vocabulary.hpp"

namespace formcast {

// Any text of these letters, and of at most this length, stays within the terminal.
struct Guarantee {
    Letters letters;
    Length length = 0;

    bool operator==(const Guarantee&) const = default;

    bool covers(const Trie::Node& node) const {
        return node.below.within(letters) && (length == kLong || node.fits(length));
    }
};

struct Row {
    Guarantee loop;     // the letters that lead back to this state
    Guarantee lasting;  // the letters that never fail, as far as was looked
    Guarantee brief;    // more letters, up to the first depth at which some fail
    // Whether that depth is a count of characters: no longer text of those letters fits, and the
    // terminal ends within none.
    bool counts = false;
    Length reach;  // after a text that they cover, the terminal can be finished within this length
    std::array<Id, 256> next;

    // Whether the node's whole subtree stays within the terminal, and so needs no walk.
    bool covers(const Trie::Node& node) const {
        return loop.covers(node) || lasting.covers(node) || brief.covers(node);
    }
};

class Rows {
  public:
    Rows(Resources& resources, Expressions& exprs, const ByteSet& alphabet)
        : resources_(resources), exprs_(exprs), alphabet_(alphabet), outlooks_(resources.pool) {}

    const Row* make(Id expr);

  private:
    struct Way {
        Letters letters;
        Id target;
    };

    // Where a state goes on whole characters.
    struct Outlook {
        Letters live;      // it takes every character of these letters
        Letters possible;  // it may take some
        View<Way> ways;
    };

    const Outlook& outlook(Id expr);
    bool finish_character(Id expr, Lead lead, SmallVector<Id>& targets);
    void explore(Id expr, Letters letters, Row& row);

    Resources& resources_;
    Expressions& exprs_;
    ByteSet alphabet_;
    Memo<Outlook> outlooks_;
};

}  // namespace formcast
