// Per-object memory: which members of an object, or items of a set, have been read.
//
// A context-free grammar for "each of n keys once, in any order" needs 2^n rules. Instead a Members
// node carries a `Progress`, and only the values that a text reaches are ever made. For the listed
// members a (required), b and c (required), in any order:
//
//   text so far      taken    required left   may come next
//   {                none     2               a, b, c
//   {"c":1,          c        1               a, b
//   {"c":1,"a":2     a c      0               the end, or a comma and b
//
// This file keeps those accounts. Keys that are not listed are the business of keys.hpp.
#pragma once

#include "grammar/rules.hpp"

namespace formcast {

// It is part of the continuation, so each parse alternative and level of nesting has its own.
struct Progress {
    // All but the first are for states that stand for many (masks.cpp, restrictions.hpp).
    enum Memory : uint8_t {
        Exact,
        Vague,     // a key's text was forgotten, so `used` lacks it
        Narrowed,  // a key's text was forgotten, so `used` has all keys but a few reserved ones
        Unneeded,  // only the required members may still come, in order
    };

    uint32_t place = 0;  // in order: the next listed member; else a list that tells which are taken
    uint32_t count = 0;  // members so far, for as long as that matters
    uint32_t keys = 0;   // free members among them, until there are enough members
    Id used = kNothing;  // an expression that matches each free key so far
    Memory memory = Exact;
    bool operator==(const Progress&) const = default;
};

class Members {
  public:
    Members(Resources& resources, const Rules& rules)
        : resources_(resources), rules_(rules), lists_(resources) {}

    Progress start(const Node& node);
    Progress after_listed(const Node& node, Progress at, uint32_t index);
    // Counts a free member. The caller adds its key to `used`.
    Progress after_free(const Node& node, Progress at) const;

    // The progress from which only the required members come, if they are enough. With
    // `needs_one`, there must be one at least.
    std::optional<Progress> only_required(const Node& node, const Progress& at, bool needs_one);

    // How many more members `min` asks for, beyond the required ones.
    uint32_t missing(const Node& node, const Progress& at) const {
        return node.min - std::min(node.min, at.count + required_left(*node.member_set, at));
    }

    // The length of the members that must still come, each with its separator; or kNever.
    Length rest_length(const Node& node, const Progress& at) const;

    // Calls visit(member, progress after it, length after it) for each listed member that may
    // come next and leaves a way to finish. Returns whether a free member may come instead.
    template <class Visit>
    bool each_next_listed(const Node& node, const Progress& at, Visit visit);

  private:
    // The list that `Progress::place` names, where the members come out of order.
    enum Field { kRequiredCount, kRequiredLength, kTakenBits };

    bool is_taken(const MemberSet& set, const Progress& at, uint32_t index) const {
        return set.ordered ? index < at.place : has_bit(&lists_[at.place][kTakenBits], index);
    }

    uint32_t required_left(const MemberSet& set, const Progress& at) const {
        return set.ordered ? set.listed[at.place].required_count : lists_[at.place][kRequiredCount];
    }

    Resources& resources_;
    const Rules& rules_;
    Lists lists_;
};

template <class Visit>
bool Members::each_next_listed(const Node& node, const Progress& at, Visit visit) {
    const MemberSet& set = *node.member_set;
    resources_.fuel.spend(1 + set.listed.size() / 8);
    uint32_t required = required_left(set, at);
    bool hurried = at.memory == Progress::Unneeded;
    for (uint32_t i = set.ordered ? at.place : 0; i < set.listed_count(); ++i) {
        const MemberSet::Listed& entry = set.listed[i];
        if (hurried && (!entry.required || is_taken(set, at, i))) continue;
        bool too_early = set.required_ordered && entry.required && entry.required_count < required;
        if (!too_early && !is_taken(set, at, i) && rules_[entry.node].length != kNever) {
            Progress next = after_listed(node, at, i);
            if (Length rest = rest_length(node, next); rest != kNever)
                visit(entry.node, next, rest);
        }
        if ((set.ordered || hurried) && entry.required) return false;
    }
    return !hurried && !set.free.empty();
}

}  // namespace formcast
