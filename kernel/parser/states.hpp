// What a parser state is made of. All of it is immutable and interned, so a state is one number.
#pragma once

#include "regex/expressions.hpp"

namespace formcast {

// One way to go on: at least one more symbol of `head`, and after all of it, `frame`.
struct Item {
    static constexpr Id kSubparseBit = 0x80000000;

    Id head;  // an expression, or kSubparseBit plus a subparse
    Id frame;

    bool is_subparse() const { return head & kSubparseBit; }
    Id subparse() const { return head & ~kSubparseBit; }
    auto operator<=>(const Item&) const = default;
};

// A state that was reached by going past a key whose text was forgotten may let that key repeat.
// This tells how much of what it allows must be checked against the true state.
enum class Approximation : uint8_t {
    None,
    Mild,  // the keys are open-ended, so only the very end of another key
    Full,
};

struct State {
    View<Item> items;  // one for each head, in order
    bool can_end = false;
    Approximation approximation = Approximation::None;

    bool has_special = false;  // a special token may come next
    bool remembers = false;    // it holds the text of a key
    bool guessing = false;     // it is reading a key that is not checked against all the others
    bool narrowed = false;     // it is reading a key that may only be a reserved one
    bool crowded = false;      // see `Frame::crowded`
    bool capped = false;       // it is in a capture with a cap on its tokens
    uint8_t depth = 0;         // of subparses within subparses
    Length length = kNever;    // of a text that finishes it; some next symbol always lowers this
    ByteSet first;             // holds each byte that may come next

    // Filled in when first needed. The atomics are read with no lock.
    std::atomic<const struct TokenEdge*> token_edges{nullptr};
    std::atomic<const Edge*> edges{nullptr};
    std::atomic<const struct Mask*> mask{nullptr};
    Id forgotten = kNone;
    Id ticked = kNone;
    Id pared = kNone;
    const struct Link* link = nullptr;  // its witness
};

inline constexpr Id kDead = 0;

}  // namespace formcast
