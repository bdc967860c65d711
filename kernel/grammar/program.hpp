// A grammar's nodes as plain data. `formcast.ir.nodes` says what each kind means.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "util/base.hpp"

namespace formcast {

struct Program {
    enum Kind : uint8_t {
        Text,          // text
        Chars,         // numbers: the low and the high bound of each range
        Concat,        // children
        Choice,        // children; a rule is a choice of one
        Repeat,        // one child, min, max
        Intersection,  // children
        Difference,    // two children
        Multiple,      // min: the modulus
        Automaton,     // children: labels; numbers: each one's source and target, then the
                       // accepting states; min: how many states
        Terminal,      // min: its place in `terminals`
        Token,         // text, or else min: its id
        Capture,       // one child; text: its name; max: its cap
        Members,       // children: opening, separator, the listed members, then each key and
                       // value; numbers: for each listed member, whether it is required; min, max
    };

    enum Flag : uint8_t {
        Required = 1,
        Ordered = 2,
        RequiredOrdered = 4,
        JsonKeys = 8,
        OpenEnded = 16,
    };

    struct Slice {
        uint32_t start = 0, size = 0;
        bool operator==(const Slice&) const = default;
    };

    struct Node {
        Kind kind = Text;
        uint8_t flags = 0;
        uint32_t min = 0, max = 0;
        Slice children, numbers, text;
        bool operator==(const Node&) const = default;
    };

    std::vector<Node> nodes;  // the root comes first
    std::vector<uint32_t> words;
    std::string characters;
    std::vector<std::shared_ptr<const Program>> terminals;
    uint64_t hash = 0;
    bool has_captures = false;
    bool single_use = false;       // it has a terminal that was made for one prompt
    bool plainly_matches = false;  // if not, only loading it tells whether any text does
    unsigned nesting = 0;          // of terminals within terminals

    View<Id> children(const Node& node) const { return slice(node.children); }
    View<uint32_t> numbers(const Node& node) const { return slice(node.numbers); }

    std::string_view text(const Node& node) const {
        return std::string_view(characters).substr(node.text.start, node.text.size);
    }

    size_t bytes() const {
        return sizeof(Program) + nodes.capacity() * sizeof(Node) + words.capacity() * 4 +
               characters.capacity() + terminals.capacity() * sizeof(terminals[0]);
    }

    bool operator==(const Program& other) const {
        auto same = [](const auto& a, const auto& b) { return *a == *b; };
        return this == &other || (hash == other.hash && nodes == other.nodes &&
                                  words == other.words && characters == other.characters &&
                                  std::ranges::equal(terminals, other.terminals, same));
    }

  private:
    View<uint32_t> slice(Slice part) const {
        return View<uint32_t>(words).subspan(part.start, part.size);
    }
};

using ProgramPtr = std::shared_ptr<const Program>;

}  // namespace formcast
