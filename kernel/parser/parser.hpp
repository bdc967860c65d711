// The parser: a lazily built automaton whose states are sets of (terminal state, continuation).
//
// There is no lexer: a terminal may end wherever its language lets it. Callers of a node at one
// place in the text are merged before it is entered, as in an Earley set, which keeps ambiguity
// polynomial; a left-recursive cycle returns to an interned set of callers, not to a position.
#pragma once

#include "grammar/rules.hpp"
#include "parser/states.hpp"

namespace formcast {

class Parser {
  public:
    using Items = SmallVector<Item, 32>;

    Parser(Resources& resources, Expressions& exprs, const Rules& rules);

    State& operator[](Id state) { return states_[state]; }
    const Frame& frame(Id id) const { return frames_[id]; }
    const Subparse& subparse(Id id) const { return subparses_[id]; }

    Id start(Id node) { return rules_[node].length == kNever ? kDead : after(then(node, kDone)); }

    // The state in which all that is left is `frame`.
    Id after(Id frame) {
        return frames_[frame].state != kNone ? frames_[frame].state : close(frame);
    }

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
    Id read(Id state, const Vocabulary& vocabulary, TokenId token);

    // As `read` for a text token, but kNone if the answer is not known already. Needs no lock.
    Id peek(Id state, const Vocabulary& vocabulary, TokenId token) const;

    // As `read`, but makes no states for the places within the token. Where the text is all but
    // fixed, as in a key, only a few tokens ever come, and no other would stop at those places.
    Id read_whole(Id state, const Vocabulary& vocabulary, TokenId token);

    // Moves one item. Gives what is left of it, and the frame to go on with if its head may end
    // here; either may be kNone.
    std::pair<Id, Id> advance(Item item, Symbol symbol, ByteSet& same);

    // The bytes that lead on from a state, whose `first` may hold more. Stops once it has `enough`.
    std::string next_bytes(Id state, size_t enough = 256);

    void add_specials(Id state, std::vector<TokenId>& tokens);

    // Counts one token against each capped subparse, and drops those that then cannot finish.
    Id tick(Id state) { return states_[state].capped ? tick_subparses(state) : state; }

    // The state without the texts of keys that are sure to be new. Many tokens then lead to one
    // state, at the price of a `Approximation` about what follows those keys.
    Id forget(Id state) { return states_[state].remembers ? forget_keys(state) : state; }

    // The frame that follows a subparse with this text.
    Id leave(const Subparse& subparse, Id text, Id frame);

    // The length of a text that finishes `inner` and is not `forbidden`, or kNever.
    Length distance(Id inner, Id forbidden);

    // The shortest distinct keys of a Members node, as many as its `min` could need.
    std::vector<SpareKey> spare_keys(Id node);

    const MemberSet& member_set(const Subparse& key) const {
        return *rules_[frames_[key.owner].node].member_set;
    }

  private:
    class Closure;
    struct KeyGraph;

    // Each program finds its own states and frames in small tables, which stay in the CPU's cache
    // while it is in use. ProgramTables 0 has those that belong to none.
    struct ProgramTables {
        Table states, frames, subparses;
    };

    struct KeyByte {
        Id previous;
        uint8_t byte;
    };

    // parser.cpp: states and steps
    ProgramTables& tables_of(Id program) {
        while (program_tables_.size() <= program) program_tables_.add();
        return program_tables_[program];
    }
    Id state_of(Items& items, bool can_end, Approximation approximation);
    void describe(State& state);
    const Edge* add_edge(Id state, uint8_t byte);
    Id step_special(Id state, Symbol symbol);
    Id step_afresh(Id state, Symbol symbol, ByteSet& same);
    Approximation advance_all(Items& items, Symbol symbol, ByteSet& same, SmallVector<Id>& ended);
    Id gather(Items& items, Approximation approximation, View<Id> ended);

    // token_transitions.cpp: steps by whole tokens
    Id read_to_an_end(Id state, std::string_view& text);
    size_t quiet_run(View<Item> items, std::string_view text) const;
    Approximation advance_by_run(Items& items, std::string_view run);

    // frames.cpp: continuations
    template <class Measure>
    Id intern(Frame frame, Measure measure);
    Id any_of(View<Id> frames);
    Id then(Id node, Id parent);
    Id following(Id node, uint32_t child, Id parent);
    Id repeated(Id node, uint32_t count, Id parent);
    Id returning(Id node, Id callers);
    const Length* return_lengths(View<Id> cycle, Id callers);

    // closure.cpp: from a continuation to the terminals that it can start with
    Id close(Id frame);

    // members.cpp: per-object memory
    Progress first_progress(const Node& node);
    Progress counted(const Node& node, Progress at, bool is_key) const;
    Length rest_length(const Node& node, const Progress& at) const;
    template <class VisitListed, class VisitFree>
    void each_next_member(const Node& node, const Progress& at, VisitListed listed, VisitFree free);
    Id between(Id node, const Progress& at, Id parent);
    Id member(Id node, const Progress& at, Id parent);
    Progress taking(const Node& node, Progress at, uint32_t listed);
    Id equal_keys(const MemberSet& member_set, std::string_view text);

    // subparses.cpp: captures and keys
    Id head_of(const Subparse& subparse);
    Id head_of_moved(const Subparse& subparse);
    void remember(Subparse& subparse, std::string_view text);
    std::pair<Id, Id> advance_subparse(Item item, Symbol symbol, ByteSet& same);
    template <class Change>
    Id with_subparses(Id state, Change change);
    Id tick_subparses(Id state);
    Id forget_keys(Id state);

    Resources& resources_;
    Expressions& exprs_;
    const Rules& rules_;
    Arena<State> states_;
    Arena<Frame> frames_;
    Arena<Subparse> subparses_;
    Arena<KeyByte> key_bytes_;  // the texts of keys, each linked from its last byte backwards
    Arena<ProgramTables> program_tables_;
    Lists lists_;
    Memo<const Length*> return_lengths_;
    Memo<Length> distances_;
    unsigned open_closures_ = 0;
};

template <class Measure>
Id Parser::intern(Frame frame, Measure measure) {
    resources_.fuel.spend();
    const Progress& at = frame.at;
    uint64_t hash = hash_of(pair_key(frame.node, frame.parent), pair_key(at.place, at.count),
                            pair_key(at.used, at.keys << 4 | frame.kind << 1 | at.vague));
    // The last frame of a list is its newest, and so is not `Done`.
    frame.program = frame.kind == Frame::Any ? frames_[lists_[frame.parent].back()].program
                                             : rules_[frame.node].program;
    Table& table = tables_of(frame.program).frames;
    Id id = table.find(hash, [&](Id other) {
        const Frame& known = frames_[other];
        return known.kind == frame.kind && known.node == frame.node &&
               known.parent == frame.parent && known.at == at;
    });
    if (id != kNone) return id;
    frame.length = measure();
    return table.insert(hash, frames_.add(frame), resources_.pool);
}

// Calls listed(node, progress after it, length after it) and free(pair, the key's first state,
// the key's length, length after the key) for each member that may come next and can finish.
template <class VisitListed, class VisitFree>
void Parser::each_next_member(const Node& node, const Progress& at, VisitListed listed,
                              VisitFree free) {
    const MemberSet& member_set = *node.member_set;
    resources_.fuel.spend(1 + member_set.listed.size() / 8);
    for (uint32_t i = member_set.ordered ? at.place : 0; i < member_set.listed_count(); ++i) {
        const MemberSet::Listed& entry = member_set.listed[i];
        bool taken = !member_set.ordered && has_bit(lists_[at.place].data() + 2, i);
        bool early = !member_set.ordered && member_set.required_ordered && entry.required &&
                     entry.required_count < lists_[at.place][0];
        if (!taken && !early && rules_[entry.node].length != kNever) {
            Progress next = taking(node, at, i);
            if (Length rest = rest_length(node, next); rest != kNever)
                listed(entry.node, next, rest);
        }
        if (member_set.ordered && entry.required) return;
    }
    if (member_set.free.empty()) return;
    Length rest = rest_length(node, counted(node, at, true));
    for (uint32_t pair = 0; pair < member_set.free.size(); ++pair) {
        Length tail = plus(rules_[member_set.free[pair].value].length, rest);
        if (tail == kNever) continue;
        Id inner = start(member_set.free[pair].key);
        if (Length key = distance(inner, at.used); key != kNever) free(pair, inner, key, tail);
    }
}

}  // namespace formcast
