// Per-object memory: which members a Members node has had, and which keys are still to be had.
#include "parser/parser.hpp"
#include "regex/json_equality.hpp"
#include "util/shortest_path.hpp"

namespace formcast {

// Out of order, `place` is a list: how many required members are left, their length, and then a
// bit for each listed member that is taken.
Progress Parser::first_progress(const Node& node) {
    const MemberSet& member_set = *node.member_set;
    if (member_set.ordered) return {};
    std::vector<uint32_t> taken(2 + (member_set.listed_count() + 31) / 32);
    taken[0] = member_set.listed[0].required_count;
    taken[1] = member_set.listed[0].required_length;
    return {.place = lists_.intern(taken)};
}

// Counts that can make no more difference stay as they are, so that states come round again.
Progress Parser::counted(const Node& node, Progress at, bool is_key) const {
    if (at.count < node.min || node.max != kUnbounded) ++at.count;
    at.keys = at.count < node.min ? at.keys + is_key : 0;
    if (is_key && node.member_set->ordered) at.place = node.member_set->listed_count();
    return at;
}

Progress Parser::taking(const Node& node, Progress at, uint32_t index) {
    at = counted(node, at, false);
    if (node.member_set->ordered) {
        at.place = index + 1;
        return at;
    }
    SmallVector<uint32_t> taken;
    taken.append(lists_[at.place]);
    set_bit(taken.data() + 2, index);
    if (const MemberSet::Listed& entry = node.member_set->listed[index]; entry.required) {
        if (--taken[0] == 0) taken[1] = 0;
        else if (taken[1] < kLong) taken[1] -= rules_[entry.node].length;
    }
    at.place = lists_.intern(taken);
    return at;
}

// The length of the members that must still come, each with its separator.
Length Parser::rest_length(const Node& node, const Progress& at) const {
    const MemberSet& member_set = *node.member_set;
    uint32_t count =
        member_set.ordered ? member_set.listed[at.place].required_count : lists_[at.place][0];
    Length length =
        member_set.ordered ? member_set.listed[at.place].required_length : lists_[at.place][1];
    if (at.count + count > node.max) return kNever;
    if (at.count + count < node.min) {
        View<Length> spare =
            member_set.spare.subspan(std::min<size_t>(at.keys, member_set.spare.size()));
        std::vector<Length> others(spare.begin(), spare.end());
        for (uint32_t i = member_set.ordered ? at.place : 0; i < member_set.listed_count(); ++i) {
            bool taken = !member_set.ordered && has_bit(lists_[at.place].data() + 2, i);
            if (!taken && !member_set.listed[i].required)
                others.push_back(rules_[member_set.listed[i].node].length);
        }
        resources_.fuel.spend(1 + others.size() / 8);
        length = plus(length, cheapest(others, node.min - at.count - count));
        count = node.min - at.count;
    }
    return plus(length, times(rules_[member_set.separator].length, count));
}

Id Parser::between(Id node, const Progress& at, Id parent) {
    return intern({Frame::Between, node, parent, at},
                  [&] { return plus(rest_length(rules_[node], at), frames_[parent].length); });
}

Id Parser::member(Id node, const Progress& at, Id parent) {
    return intern({Frame::Member, node, parent, at}, [&] {
        Length best = kNever;
        each_next_member(
            rules_[node], at,
            [&](Id listed, const Progress&, Length rest) {
                best = std::min(best, plus(rules_[listed].length, rest));
            },
            [&](uint32_t, Id, Length key, Length tail) { best = std::min(best, plus(key, tail)); });
        return plus(best, frames_[parent].length);
    });
}

Id Parser::equal_keys(const MemberSet& member_set, std::string_view text) {
    return member_set.json_keys ? equal_json(exprs_, text) : exprs_.text(text);
}

Id Parser::leave(const Subparse& subparse, Id text, Id frame) {
    if (!subparse.is_key()) return frame;
    const Frame& owner = frames_[subparse.owner];
    const Node& node = rules_[owner.node];
    Progress at = counted(node, owner.at, true);
    if (text == Subparse::kUnkept) {
        at.vague = true;
    } else {
        std::string key;
        for (; text != Subparse::kFresh; text = key_bytes_[text].previous) {
            key.push_back(static_cast<char>(key_bytes_[text].byte));
        }
        std::ranges::reverse(key);
        at.used = exprs_.either(at.used, equal_keys(*node.member_set, key));
    }
    return then(node.member_set->free[subparse.pair].value, between(owner.node, at, frame));
}

// Pairs of a key's state and what is left of the used keys.
struct Parser::KeyGraph {
    Parser& self;

    Length known(uint64_t key) const {
        const State& state = self[high_of(key)];
        if (high_of(key) == kDead || low_of(key) == kNothing) return state.length;
        if (state.can_end && !self.exprs_[low_of(key)].nullable) return 0;
        const Length* length = self.distances_.find(key);
        return length ? *length : kUnknown;
    }

    Length guess(uint64_t key) const { return std::max<Length>(self[high_of(key)].length, 1); }
    Length hunch(uint64_t key) const { return guess(key); }
    void settle(uint64_t key, Length length) const { self.distances_.insert(key, length); }

    template <class Visit>
    void expand(uint64_t key, Visit visit) const {
        each_edge(key, [&](uint8_t, uint64_t next) { return visit(next); });
    }

    template <class Visit>
    void each_edge(uint64_t key, Visit visit) const {
        for (ByteSet left = self[high_of(key)].first; !left.empty();) {
            ByteSet same = left;
            uint8_t byte = left.lowest();
            Id inner = self.step(high_of(key), byte, same);
            if (visit(byte, pair_key(inner, self.exprs_.next(low_of(key), byte, same)))) return;
            left &= ~same;
        }
    }
};

Length Parser::distance(Id inner, Id forbidden) {
    KeyGraph graph{*this};
    Length known = graph.known(pair_key(inner, forbidden));
    return known != kUnknown ? known
                             : shortest_path(graph, pair_key(inner, forbidden), resources_.fuel);
}

std::vector<SpareKey> Parser::spare_keys(Id id) {
    const MemberSet& member_set = *rules_[id].member_set;
    std::vector<SpareKey> keys;
    for (Id used = kNothing; keys.size() < shortfall(rules_[id]);) {
        SpareKey best{0, kNever};
        Length least = kNever;
        for (uint32_t pair = 0; pair < member_set.free.size(); ++pair) {
            Length key = distance(start(member_set.free[pair].key), used);
            Length whole = plus(key, rules_[member_set.free[pair].value].length);
            if (whole < least) least = whole, best = {pair, key};
        }
        if (least == kNever) break;

        std::string text;
        uint64_t at = pair_key(start(member_set.free[best.pair].key), used);
        for (Length left = best.length; left > 0;) {
            resources_.fuel.spend();
            KeyGraph{*this}.each_edge(at, [&](uint8_t byte, uint64_t next) {
                Length length = distance(high_of(next), low_of(next));
                if (length >= left) return false;
                text.push_back(static_cast<char>(byte));
                at = next;
                left = length;
                return true;
            });
        }
        keys.push_back(best);
        used = exprs_.either(used, equal_keys(member_set, text));
    }
    return keys;
}

}  // namespace formcast
