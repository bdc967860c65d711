// Shortest paths in a graph that is built as it is searched.
#pragma once

#include "small_vector.hpp"

namespace formcast {

// The number of steps from `start` to a goal, by A*, or kNever. The graph gives:
//
//   known(key)           the answer for that node, or kUnknown
//   guess(key)           a lower bound on it
//   expand(key, visit)   calls visit(successor) for each, until that returns true
//   settle(key, length)  stores an answer, so that later searches stop there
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
    open.push({graph.guess(start), 0, 0});

    while (!open.empty()) {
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
            fuel.spend(2);
            Length known = graph.known(key);
            if (known == kNever) return false;
            Id node = nodes.number(key);
            if (node == visits.size()) visits.push({kNever, kNone});
            Length steps = best.steps + 1;
            if (steps >= visits[node].steps) return false;
            visits[node] = {steps, best.node};
            Length total = plus(steps, known != kUnknown ? known : graph.guess(key));
            open.push({total, steps, node});
            std::push_heap(open.begin(), open.end());
            return known != kUnknown && total <= best.total;  // nothing can beat it
        });
    }
    for (Id node = 0; node < nodes.size(); ++node) graph.settle(nodes.key(node), kNever);
    return kNever;
}

}  // namespace formcast
