// Programs as the parser needs them: with terminals lowered, and two things worked out for each
// node.
//
// Its `length` is that of its shortest text. A node with none is never entered, so the parser has
// no dead ends. Its `rank` is above that of whatever it can start with, which gives the closure its
// order. In
//
//   sum = sum "+" term | term      term = NUMBER | "(" sum ")"
//
// `sum` outranks `term`. It also starts with itself, and such a left-recursive cycle shares one
// rank.
#pragma once

#include <map>

#include "grammar/terminals.hpp"

namespace formcast {

// The parts of a Members node: `opening member (separator member)*`.
struct MemberSet {
    struct Listed {
        Id node;
        bool required;
        // Of the required members from this one on: how many, and their length.
        uint32_t required_count;
        Length required_length;
    };
    struct Free {
        Id key, value;
    };

    Id opening, separator;
    View<Listed> listed;  // with one more at the end, for its sums
    View<Free> free;
    // The lengths of the shortest distinct free members, ascending, as many as `min` could need.
    View<Length> spare;
    bool ordered;           // all listed members keep their order, and free ones come last
    bool required_ordered;  // the required ones keep theirs
    bool json_keys, open_ended;

    uint32_t listed_count() const { return static_cast<uint32_t>(listed.size() - 1); }
};

// A place where a node of a left-recursive cycle is the first thing in another.
struct Site {
    Id parent;
    uint32_t child;
};

struct Node {
    enum Kind : uint8_t { Terminal, Concat, Choice, Repeat, Capture, Members };

    Kind kind;
    // Whether it is one of these, or has one anywhere below it.
    bool has_capture = false, has_special = false;
    Id program = 0;          // counts from 1
    Id expr = kNothing;      // of a Terminal
    Length length = kNever;  // of its shortest text
    // Above the rank of whatever the node can start with. The nodes of a cycle share one.
    uint32_t rank = 0;
    uint32_t min = 0, max = 0;
    View<Id> children;
    View<Id> cycle;  // the nodes that it is left-recursive with, itself too
    uint32_t place_in_cycle = 0;
    View<Site> sites;
    const Length* tails = nullptr;  // of a Concat: the length from each child on
    const MemberSet* member_set = nullptr;
    std::string_view name;  // of a Capture

    bool nullable() const { return length == 0; }
};

// Which free pair gives each of the shortest distinct keys of a Members node, and its length.
struct SpareKey {
    uint32_t pair;
    Length length;
    bool operator==(const SpareKey&) const = default;
};

using SpareKeys = std::map<Id, std::vector<SpareKey>>;  // by the node's place in its program

class Rules {
  public:
    Rules(Resources& resources, Expressions& exprs, const Vocabulary& vocabulary)
        : resources_(resources),
          exprs_(exprs),
          terminals_(resources, exprs, vocabulary),
          nodes_(resources.pool) {}

    const Node& operator[](Id id) const { return nodes_[id]; }

    // Adds the program's nodes in their order, and gives the first. Where `spare_keys` is silent,
    // there are taken to be enough keys of the shortest length.
    Id load(const Program& program, const SpareKeys& spare_keys);

    // Calls visit(i) for each child that can come first in a text of `node`.
    template <class Visit>
    void each_first_child(const Node& node, Visit visit) const {
        for (uint32_t i = 0, count = first_children(node); i < count; ++i) {
            if (nodes_[node.children[i]].length != kNever) visit(i);
        }
    }

  private:
    class Loader;

    uint32_t first_children(const Node& node) const;

    Resources& resources_;
    Expressions& exprs_;
    Terminals terminals_;
    Arena<Node> nodes_;
    Id programs_ = 0;
};

// How many members a Members node may need beyond its required ones.
inline uint32_t shortfall(const Node& node) {
    return node.min - std::min(node.min, node.member_set->listed[0].required_count);
}

// The sum of the `count` smallest lengths.
Length cheapest(std::vector<Length>& lengths, uint32_t count);

}  // namespace formcast
