#include "parser/frames.hpp"

namespace formcast {
namespace {

// The shortest text of `node` that follows its child.
Length length_after(const Rules& rules, const Node& node, uint32_t child) {
    if (node.kind == Node::Concat) return node.tails[child + 1];
    if (node.kind == Node::Repeat && node.min > 1)
        return times(rules[node.children[0]].length, node.min - 1);
    return 0;
}

}  // namespace

Frames::Frames(Resources& resources, const Rules& rules, const Members& members)
    : resources_(resources),
      rules_(rules),
      members_(members),
      frames_(resources.pool),
      tables_(resources.pool),
      lists_(resources),
      return_lengths_(resources.pool) {
    frames_.add(Frame::Done);
}

Id Frames::any_of(View<Id> frames) {
    if (frames.size() == 1) return frames[0];
    SmallVector<Id> flat;
    for (Id id : frames) {
        if (frames_[id].kind == Frame::Any) flat.append(lists_[frames_[id].parent]);
        else flat.push(id);
    }
    resources_.fuel.spend(flat.size() / 4);
    flat.sort_unique();
    if (flat.size() == 1) return flat[0];
    return intern({.kind = Frame::Any, .parent = lists_.intern(flat)}, [&] {
        Length length = kNever;
        for (Id id : flat) length = std::min(length, frames_[id].length);
        return length;
    });
}

Id Frames::then(Id node, Id parent) {
    return intern({Frame::Then, node, parent},
                  [&] { return plus(rules_[node].length, frames_[parent].length); });
}

Id Frames::following(Id id, uint32_t child, Id parent) {
    const Node& node = rules_[id];
    if (node.kind == Node::Repeat) return repeated(id, 1, parent);
    if (node.kind == Node::Choice || child + 1 == node.children.size()) return parent;
    return intern({Frame::Concat, id, parent, {.place = child + 1}},
                  [&] { return plus(node.tails[child + 1], frames_[parent].length); });
}

Id Frames::repeated(Id id, uint32_t count, Id parent) {
    const Node& node = rules_[id];
    if (count == node.max) return parent;
    if (node.max == kUnbounded) count = std::min(count, node.min);
    return intern({Frame::Repeat, id, parent, {.count = count}}, [&] {
        uint32_t missing = node.min - std::min(count, node.min);
        return plus(times(rules_[node.children[0]].length, missing), frames_[parent].length);
    });
}

Id Frames::returning(Id id, Id callers) {
    const Node& node = rules_[id];
    return intern({Frame::Return, id, callers},
                  [&] { return return_lengths(node.cycle, callers)[node.place_in_cycle]; });
}

Id Frames::between(Id node, const Progress& at, Id parent) {
    return intern({Frame::Between, node, parent, at}, [&] {
        return plus(members_.rest_length(rules_[node], at), frames_[parent].length);
    });
}

bool Frames::is_crowded(const Frame& frame) const {
    if (frame.kind == Frame::Any || frame.kind == Frame::Return) return false;
    if (frames_[frame.parent].crowded) return true;
    if (frame.kind != Frame::Between && frame.kind != Frame::Member) return false;
    const Node& node = rules_[frame.node];
    return !node.member_set->free.empty() && members_.missing(node, frame.at) > kFewKeys;
}

// For each node of a cycle, the shortest way from its end to the end of the text.
const Length* Frames::return_lengths(View<Id> cycle, Id callers) {
    return return_lengths_.get(callers, [&] {
        Length* lengths = resources_.pool.filled(cycle.size(), kNever);
        View<uint32_t> pairs = lists_[callers];
        for (size_t i = 0; i < pairs.size(); i += 2) {
            lengths[rules_[pairs[i]].place_in_cycle] = frames_[pairs[i + 1]].length;
        }
        for (bool changed = true; std::exchange(changed, false);) {
            resources_.fuel.spend(1 + cycle.size() / 4);
            for (size_t place = 0; place < cycle.size(); ++place) {
                for (Site site : rules_[cycle[place]].sites) {
                    const Node& parent = rules_[site.parent];
                    Length length = plus(length_after(rules_, parent, site.child),
                                         lengths[parent.place_in_cycle]);
                    if (length < lengths[place]) lengths[place] = length, changed = true;
                }
            }
        }
        return lengths;
    });
}

}  // namespace formcast
