// Shortest paths by A*, in a graph that is built as it is searched.
#pragma once

#include "util/small_vector.hpp"

namespace formcast {

// The number of steps from `start` to a goal, by A*, or kNever. The graph gives:
//
//   known(key)           the answer for that node, or kUnknown
//   guess(key)           a lower bound on it
//   hunch(key)           a measure that falls towards a goal, with no promise
//   expand(key, visit)   calls visit(successor) for each, until that returns true
//   settle(key, length)  stores an answer, so that later searches stop there
//
// A search that has grown wide settles for any path, and follows the hunch alone.
template <class Graph>
Length shortest_path(Graph& graph, uint64_t start, Fuel& fuel) {
    struct Visit {
        Length steps;
        Id from;
    };
    struct Open {
        Length total;
        Length steps;
        Id node;
        bool again = false;  // it was left half expanded
        // Among equals take the deepest, which goes straight down a long run of required bytes.
        bool operator<(const Open& other) const {
            return total != other.total ? total > other.total : steps < other.steps;
        }
    };
    Numbering nodes;
    SmallVector<Visit> visits;
    SmallVector<Open> open;
    nodes.number(start);
    visits.push({0, kNone});
    auto push = [&](Open entry) {
        open.push(entry);
        std::push_heap(open.begin(), open.end());
    };
    push({graph.guess(start), 0, 0});

    constexpr size_t kWide = 4096;
    bool greedy = false;
    Length deepest = 0;
    while (!open.empty()) {
        deepest = std::max(deepest, open[0].steps);
        if (!greedy && open.size() > kWide + 2 * size_t{deepest}) {
            greedy = true;
            for (Open& entry : open) entry.total = graph.hunch(nodes.key(entry.node));
            std::make_heap(open.begin(), open.end());
        }
        std::pop_heap(open.begin(), open.end());
        Open best = open.pop();
        if (best.steps > visits[best.node].steps) continue;
        if (Length length = graph.known(nodes.key(best.node)); length != kUnknown) {
            for (Id node = visits[best.node].from; node != kNone; node = visits[node].from) {
                length = plus(length, 1);
                graph.settle(nodes.key(node), length);
            }
            return length;
        }
        graph.expand(nodes.key(best.node), [&](uint64_t key) {
            fuel.spend(3);
            Length known = graph.known(key);
            if (known == kNever) return false;
            Id node = nodes.number(key);
            if (node == visits.size()) visits.push({kNever, kNone});
            Length steps = best.steps + 1;
            if (steps >= visits[node].steps || (greedy && visits[node].steps != kNever))
                return false;
            visits[node] = {steps, best.node};
            Length total = plus(steps, known != kUnknown ? known : graph.guess(key));
            if (greedy) total = known != kUnknown ? 0 : graph.hunch(key);
            push({total, steps, node});
            if (total > best.total) return false;
            if (known != kUnknown) return true;  // nothing can beat it
            // Nor is any sibling more promising, so they can wait until this one has failed.
            if (!best.again) push({best.total, best.steps, best.node, true});
            return !best.again;
        });
    }
    for (Id node = 0; node < nodes.size(); ++node) graph.settle(nodes.key(node), kNever);
    return kNever;
}

}  // namespace formcast
