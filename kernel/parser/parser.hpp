// The parser: a lazily built automaton whose states are sets of (terminal state, continuation).
//
// There is no lexer: a terminal may end wherever its language lets it. With
// list = "[" /[0-9]+/ "]", the text `[1` leads to a state of two items,
//
//   /[0-9]*/  then  "]" -> Done       the number goes on
//   "]"       then  Done              or it has ended
//
// and `[12` leads to that same state, since states hold no positions. A step takes the derivative
// of each item's terminal, and adds the closure of the continuations of those that may end. Steps
// are cached as edges, so a text that has been seen before costs one lookup a byte.
#pragma once

#include "parser/keys.hpp"

namespace formcast {

class Parser {
  public:
    using Items = SmallVector<Item, 32>;

    Parser(Resources& resources, Expressions& exprs, const Rules& rules,
           const Vocabulary& vocabulary);

    State& operator[](Id state) { return states_[state]; }
    const State& operator[](Id state) const { return states_[state]; }

    Id start(Id node) {
        return rules_[node].length == kNever ? kDead : after(frames.then(node, kDone));
    }

    // The state in which all that is left is `frame`.
    Id after(Id frame) { return frames[frame].state != kNone ? frames[frame].state : close(frame); }

    // The state after `byte` if that is known already, else kNone. Needs no lock.
    Id peek(Id id, uint8_t byte) const {
        const State& state = states_[id];
        if (!state.first.has(byte)) return kDead;
        const Edge* edge = find_edge(state.edges.load(std::memory_order_acquire), byte);
        return edge ? edge->target : kNone;
    }

    Id step(Id state, Symbol symbol) {
        if (symbol >= kSpecial) return step_special(state, symbol);
        Id known = peek(state, static_cast<uint8_t>(symbol));
        return known != kNone ? known : add_edge(state, static_cast<uint8_t>(symbol))->target;
    }

    // Also cuts `same` down to bytes that give that same result.
    Id step(Id state, uint8_t byte, ByteSet& same);

    // The state after a whole token.
    Id read(Id state, TokenId token);

    // Counts one token against each capped capture, and drops those that then cannot finish.
    Id tick(Id state) { return states_[state].capped ? tick_captures(state) : state; }

    // The bytes that lead on from a state, whose `first` may hold more. Stops once it has `enough`.
    std::string next_bytes(Id state, size_t enough = 256);

    // The special tokens that some item may take next.
    void add_specials(Id state, std::vector<TokenId>& tokens);

    // The halves of a step, for those who move items without making a state at each byte.

    // Moves one item. Gives what is left of it, and the frame to go on with if its head may end
    // here; either may be kNone.
    std::pair<Id, Id> advance(Item item, Symbol symbol, ByteSet& same);
    // Leaves in `items` those that go on, and adds to `ended` the frames of those that may end.
    Approximation advance_all(Items& items, Symbol symbol, ByteSet& same, SmallVector<Id>& ended);
    // The state of `items`, and of all that the `ended` frames can start with.
    Id gather(Items& items, Approximation approximation, View<Id> ended);
    Id state_of(Items& items, bool can_end, Approximation approximation);

    // The state in which `edit` has changed each subparse, less those for which it gave false.
    template <class Edit>
    Id with_subparses(Id state, Edit edit);

    Members members;
    Frames frames;
    Subparses subparses;
    Keys keys;

  private:
    Id close(Id frame);
    void describe(State& state);
    const Edge* add_edge(Id state, uint8_t byte);
    Id step_special(Id state, Symbol symbol);
    Id step_afresh(Id state, Symbol symbol, ByteSet& same);
    std::pair<Id, Id> advance_subparse(Item item, Symbol symbol, ByteSet& same);
    Id tick_captures(Id state);

    Resources& resources_;
    Expressions& exprs_;
    const Rules& rules_;
    const Vocabulary& vocabulary_;
    Arena<State> states_;
    ProgramTables tables_;
    unsigned open_closures_ = 0;
};

template <class Edit>
Id Parser::with_subparses(Id id, Edit edit) {
    const State& state = states_[id];
    Items items;
    for (Item item : state.items) {
        if (item.is_subparse()) {
            Subparse subparse = subparses[item];
            if (!edit(subparse)) continue;
            item.head = subparses.head_of(subparse);
        }
        items.push(item);
    }
    return state_of(items, state.can_end, state.approximation);
}

}  // namespace formcast
