#include "parser/keys.hpp"

#include "parser/parser.hpp"
#include "regex/json_equality.hpp"
#include "util/shortest_path.hpp"

namespace formcast {

// Calls visit(pair, the key's first state, the key's length, the length after the key) for each
// free member that leaves a way to finish.
template <class Visit>
void Keys::each_free(const Node& node, const Progress& at, Visit visit) {
    View<MemberSet::Free> free = node.member_set->free;
    Length rest = parser_.members.rest_length(node, parser_.members.after_free(node, at));
    for (uint32_t pair = 0; pair < free.size(); ++pair) {
        Length tail = plus(rules_[free[pair].value].length, rest);
        if (tail == kNever) continue;
        Id inner = parser_.start(free[pair].key);
        if (Length key = distance(inner, at.used); key != kNever) visit(pair, inner, key, tail);
    }
}

Id Keys::member(Id id, const Progress& at, Id parent) {
    return parser_.frames.intern({Frame::Member, id, parent, at}, [&] {
        Length best = kNever;
        auto listed = [&](Id member, const Progress&, Length rest) {
            best = std::min(best, plus(rules_[member].length, rest));
        };
        if (parser_.members.each_next_listed(rules_[id], at, listed)) {
            each_free(rules_[id], at, [&](uint32_t, Id, Length key, Length tail) {
                best = std::min(best, plus(key, tail));
            });
        }
        return plus(best, parser_.frames[parent].length);
    });
}

void Keys::add_fresh(Id member, SmallVector<Subparse, 4>& keys) {
    const Frame& frame = parser_.frames[member];
    each_free(rules_[frame.node], frame.at, [&](uint32_t pair, Id inner, Length, Length tail) {
        keys.push({.program = frame.program,
                   .owner = member,
                   .pair = pair,
                   .inner = inner,
                   .forbidden = frame.at.used,
                   .tail = tail,
                   .is_json = rules_[frame.node].member_set->json_keys});
    });
}

const MemberSet& Keys::member_set(const Subparse& key) const {
    return *rules_[parser_.frames[key.owner].node].member_set;
}

Id Keys::equal_keys(const MemberSet& set, std::string_view text) {
    return set.json_keys ? equal_json(exprs_, text) : exprs_.text(text);
}

Id Keys::leave(const Subparse& subparse, Id frame) {
    if (!subparse.is_key()) return frame;
    Frames& frames = parser_.frames;
    const Frame& owner = frames[subparse.owner];
    const MemberSet& set = member_set(subparse);
    Progress at = parser_.members.after_free(rules_[owner.node], owner.at);
    if (subparse.remembers()) {
        at.used = exprs_.either(at.used, equal_keys(set, parser_.subparses.text(subparse)));
    } else if (subparse.reserved != kNone) {
        at.used = exprs_.except(exprs_.anything(), subparse.reserved);
        at.memory = Progress::Narrowed;
    } else {
        at.memory = Progress::Vague;
    }
    return frames.then(set.free[subparse.pair].value, frames.between(owner.node, at, frame));
}

// For `shortest_path`. A node is a pair: a key's state, and what is left of the used keys.
struct Keys::Graph {
    Keys& keys;

    Length known(uint64_t pair) const {
        const State& state = keys.parser_[high_of(pair)];
        if (high_of(pair) == kDead || low_of(pair) == kNothing) return state.length;
        if (low_of(pair) == keys.exprs_.anything()) return kNever;
        if (state.can_end && !keys.exprs_[low_of(pair)].nullable) return 0;
        const Length* length = keys.distances_.find(pair);
        return length ? *length : kUnknown;
    }

    Length guess(uint64_t pair) const {
        return std::max<Length>(keys.parser_[high_of(pair)].length, 1);
    }
    Length hunch(uint64_t pair) const { return guess(pair); }
    void settle(uint64_t pair, Length length) const { keys.distances_.insert(pair, length); }

    template <class Visit>
    void expand(uint64_t pair, Visit visit) const {
        each_edge(pair, [&](uint8_t, uint64_t next) { return visit(next); });
    }

    template <class Visit>
    void each_edge(uint64_t pair, Visit visit) const {
        for (ByteSet left = keys.parser_[high_of(pair)].first; !left.empty();) {
            ByteSet same = left;
            uint8_t byte = left.lowest();
            Id inner = keys.parser_.step(high_of(pair), byte, same);
            if (visit(byte, pair_key(inner, keys.exprs_.next(low_of(pair), byte, same)))) return;
            left &= ~same;
        }
    }
};

Length Keys::distance(Id inner, Id forbidden) {
    Graph graph{*this};
    uint64_t pair = pair_key(inner, forbidden);
    Length known = graph.known(pair);
    return known != kUnknown ? known : shortest_path(graph, pair, resources_.fuel);
}

std::optional<std::string> Keys::shortest_text(Id inner, Id forbidden) {
    std::string text;
    uint64_t at = pair_key(inner, forbidden);
    for (Length left = distance(inner, forbidden); left > 0;) {
        resources_.fuel.spend();
        Length before = left;
        Graph{*this}.each_edge(at, [&](uint8_t byte, uint64_t next) {
            Length length = distance(high_of(next), low_of(next));
            if (length >= left) return false;
            text.push_back(static_cast<char>(byte));
            at = next;
            left = length;
            return true;
        });
        if (left == before) return std::nullopt;
    }
    return text;
}

std::optional<Keys::Unused> Keys::shortest_unused(const Node& node, Id used, uint32_t count) {
    const MemberSet& set = *node.member_set;
    Unused unused;
    SmallVector<Id> found;
    while (unused.keys.size() < count) {
        SpareKey best{0, kNever};
        Length least = kNever;
        for (uint32_t pair = 0; pair < set.free.size(); ++pair) {
            Length key = distance(parser_.start(set.free[pair].key), used);
            Length whole = plus(key, rules_[set.free[pair].value].length);
            if (whole < least) least = whole, best = {pair, key};
        }
        if (least == kNever) break;
        std::optional<std::string> text =
            shortest_text(parser_.start(set.free[best.pair].key), used);
        if (!text) return std::nullopt;
        unused.keys.push_back(best);
        found.push(equal_keys(set, *text));
        used = exprs_.either(used, found.back());
    }
    unused.expr = exprs_.either(found);
    return unused;
}

}  // namespace formcast
