#include "parser/members.hpp"

namespace formcast {
namespace {

// Counts that can make no more difference stay as they are, so that states come round again.
Progress counted(const Node& node, Progress at, bool is_free) {
    if (at.count < node.min || node.max != kUnbounded) ++at.count;
    at.keys = at.count < node.min ? at.keys + is_free : 0;
    return at;
}

}  // namespace

Progress Members::start(const Node& node) {
    const MemberSet& set = *node.member_set;
    if (set.ordered) return {};
    std::vector<uint32_t> taken(kTakenBits + (set.listed_count() + 31) / 32);
    taken[kRequiredCount] = set.listed[0].required_count;
    taken[kRequiredLength] = set.listed[0].required_length;
    return {.place = lists_.intern(taken)};
}

Progress Members::after_listed(const Node& node, Progress at, uint32_t index) {
    at = counted(node, at, false);
    if (node.member_set->ordered) {
        at.place = index + 1;
        return at;
    }
    SmallVector<uint32_t> taken;
    taken.append(lists_[at.place]);
    set_bit(&taken[kTakenBits], index);
    if (const MemberSet::Listed& entry = node.member_set->listed[index]; entry.required) {
        Length& length = taken[kRequiredLength];
        if (--taken[kRequiredCount] == 0) length = 0;
        else if (length < kLong) length -= rules_[entry.node].length;
    }
    at.place = lists_.intern(taken);
    return at;
}

Progress Members::after_free(const Node& node, Progress at) const {
    if (node.member_set->ordered) at.place = node.member_set->listed_count();
    return counted(node, at, true);
}

std::optional<Progress> Members::only_required(const Node& node, const Progress& at,
                                               bool needs_one) {
    const MemberSet& set = *node.member_set;
    uint32_t required = required_left(set, at);
    if (at.memory == Progress::Unneeded || missing(node, at) || (needs_one && !required))
        return std::nullopt;
    // What can make no more difference is reset, so that many histories give one result.
    Progress result{.place = at.place,
                    .count = node.min - std::min(node.min, required),
                    .memory = Progress::Unneeded};
    if (set.ordered) {
        while (result.place < set.listed_count() && !set.listed[result.place].required)
            ++result.place;
        return result;
    }
    SmallVector<uint32_t> taken;
    taken.append(lists_[at.place]);
    for (uint32_t i = 0; i < set.listed_count(); ++i) {
        if (!set.listed[i].required) clear_bit(&taken[kTakenBits], i);
    }
    result.place = lists_.intern(taken);
    return result;
}

Length Members::rest_length(const Node& node, const Progress& at) const {
    const MemberSet& set = *node.member_set;
    uint32_t count = required_left(set, at);
    Length length =
        set.ordered ? set.listed[at.place].required_length : lists_[at.place][kRequiredLength];
    if (at.count + count > node.max) return kNever;
    if (at.count + count < node.min) {
        // The free keys so far may have been the shortest ones, so those are not counted on.
        View<Length> spare = set.spare.subspan(std::min<size_t>(at.keys, set.spare.size()));
        std::vector<Length> others(spare.begin(), spare.end());
        for (uint32_t i = 0; i < set.listed_count(); ++i) {
            if (!is_taken(set, at, i) && !set.listed[i].required)
                others.push_back(rules_[set.listed[i].node].length);
        }
        resources_.fuel.spend(1 + others.size() / 8);
        length = plus(length, cheapest(others, node.min - at.count - count));
        count = node.min - at.count;
    }
    return plus(length, times(rules_[set.separator].length, count));
}

}  // namespace formcast
