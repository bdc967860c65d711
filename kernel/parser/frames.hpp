// Continuations: what is left to match once a terminal ends. Together they are a graph-structured
// stack, as in a GLL parser, but hash-consed and without positions, so every sequence shares them.
//
// With  list = "[" item "]"  and the text `[`, the terminals of `item` are followed by
//
//   Concat(list, from child 2) -> Done
//
// A node in last place adds no frame, so right recursion comes back to the same frames.
#pragma once

#include "parser/members.hpp"
#include "parser/program_tables.hpp"

namespace formcast {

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
    bool crowded = false;  // it, or one that follows it, needs many more free keys
};

inline constexpr Id kDone = 0;

// The most free keys still to come that a budget tells apart. Past it, they are counted in bytes.
inline constexpr uint32_t kFewKeys = 16;

class Frames {
  public:
    Frames(Resources& resources, const Rules& rules, const Members& members);

    Frame& operator[](Id id) { return frames_[id]; }
    const Frame& operator[](Id id) const { return frames_[id]; }

    // The frames of an Any frame, or each calling node and then its frame for a Return frame.
    View<uint32_t> list(Id id) const { return lists_[id]; }
    Id list_of(View<uint32_t> callers) { return lists_.intern(callers); }

    Id any_of(View<Id> frames);
    Id then(Id node, Id parent);
    Id following(Id node, uint32_t child, Id parent);  // what follows that child of the node
    Id repeated(Id node, uint32_t count, Id parent);
    Id returning(Id node, Id callers);
    Id between(Id node, const Progress& at, Id parent);

    // The id of `frame`. If it is new, `measure()` gives its length.
    template <class Measure>
    Id intern(Frame frame, Measure measure);

  private:
    bool is_crowded(const Frame& frame) const;
    const Length* return_lengths(View<Id> cycle, Id callers);

    Resources& resources_;
    const Rules& rules_;
    const Members& members_;
    Arena<Frame> frames_;
    ProgramTables tables_;
    Lists lists_;
    Memo<const Length*> return_lengths_;
};

template <class Measure>
Id Frames::intern(Frame frame, Measure measure) {
    resources_.fuel.spend();
    const Progress& at = frame.at;
    uint64_t hash = hash_of(pair_key(frame.node, frame.parent), pair_key(at.place, at.count),
                            pair_key(at.used, at.keys << 5 | frame.kind << 2 | at.memory));
    // The last frame of a list is its newest, and so is not `Done`.
    frame.program = frame.kind == Frame::Any ? frames_[lists_[frame.parent].back()].program
                                             : rules_[frame.node].program;
    Table& table = tables_[frame.program];
    Id id = table.find(hash, [&](Id other) {
        const Frame& known = frames_[other];
        return known.kind == frame.kind && known.node == frame.node &&
               known.parent == frame.parent && known.at == at;
    });
    if (id != kNone) return id;
    frame.length = measure();
    frame.crowded = is_crowded(frame);
    return table.insert(hash, frames_.add(frame), resources_.pool);
}

}  // namespace formcast
