// What a parser state is made of. All of it is immutable and interned, so a state is one number.
#pragma once

#include "regex/expressions.hpp"

namespace formcast {

// How far a Members node has got. This is the per-object memory: it is part of the continuation,
// so each parse alternative and each level of nesting has its own.
struct Progress {
    uint32_t place = 0;  // in order: the next listed member; else a list that tells which are taken
    uint32_t count = 0;  // members so far, for as long as that matters
    uint32_t keys = 0;   // free members among them, until there are enough members
    Id used = kNothing;  // matches each key so far
    bool vague = false;  // a key's text was forgotten, so `used` lacks it
    bool operator==(const Progress&) const = default;
};

// A continuation: what is left to match once a terminal ends.
struct Frame {
    enum Kind : uint8_t {
        Done,
        Any,      // any frame of the list `parent`
        Then,     // `node`, then `parent`
        Concat,   // the children of `node` from the one at `at.place` on
        Repeat,   // more of `node`, of which there have been `at.count`
        Return,   // `node` of a left-recursive cycle is done; the list `parent` has the callers
        Between,  // of Members: the end, or a separator
        Member,   // of Members: one more
    };

    Kind kind;
    Id node = 0;
    Id parent = 0;
    Progress at;
    Length length = 0;  // of a text that finishes it; the shortest, unless keys must differ
    Id state = kNone;   // the state that it leads to, once known
    Id program = 0;
};

inline constexpr Id kDone = 0;

// A part of the text that has a parser state of its own: a capture, or a key that must be new.
struct Subparse {
    static constexpr Id kFresh = kNone;       // `text`: nothing yet
    static constexpr Id kUnkept = kNone - 1;  // `text`: something, but nobody will ask what

    Id owner;       // a Capture node, or the Member frame that the key belongs to
    uint32_t pair;  // which free pair the key is of; kNone for a capture
    Id inner;
    Id text = kFresh;
    Id forbidden = kNothing;  // what is left of the used keys that the text so far starts
    uint32_t tokens_left = kUnbounded;
    Length tail = 0;  // the length of what follows the subparse within its owner

    bool is_key() const { return pair != kNone; }
    bool operator==(const Subparse&) const = default;
};

// One way to go on: at least one more symbol of `head`, and after all of it, `frame`.
struct Item {
    static constexpr Id kSubparseBit = 0x80000000;

    Id head;  // an expression, or kSubparseBit plus a subparse
    Id frame;

    bool is_subparse() const { return head & kSubparseBit; }
    Id subparse() const { return head & ~kSubparseBit; }
    auto operator<=>(const Item&) const = default;
};

// Whether a state was reached by going past a key whose text was forgotten.
enum class Approximation : uint8_t {
    None,
    Mild,  // the keys are open-ended, so only the very end of another is in approximation
    Full,
};

// A cached step by a whole token.
struct TokenTransition {
    TokenId token;
    Id target;
    const TokenTransition* next;
};

struct State {
    View<Item> items;  // one for each head, in order
    bool can_end = false;
    Approximation approximation = Approximation::None;

    bool has_special = false;  // a special token may come next
    bool remembers = false;    // it holds the text of a key
    bool guessing = false;     // it is reading a key that is not checked against all the others
    bool capped = false;       // it is in a subparse with a cap on its tokens
    uint8_t depth = 0;         // of subparses within subparses
    Length length = kNever;    // of a text that finishes it; some next symbol always lowers this
    ByteSet first;             // holds each byte that may come next

    // Filled in when first needed. The atomics are read with no lock.
    std::atomic<const TokenTransition*> token_transitions{nullptr};
    std::atomic<const Edge*> edges{nullptr};
    std::atomic<const struct Mask*> mask{nullptr};
    Id forgotten = kNone;
    Id ticked = kNone;
    Length cost = kUnknown;
};

inline constexpr Id kDead = 0;

}  // namespace formcast
