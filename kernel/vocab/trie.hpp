// The tokens of a vocabulary, as a trie in one flat array.
//
// Tokens are also kept in sorted order, where those below a node are one run. For a, an, and, at:
//
//   a [0, 4) --+-- n [1, 3) ---- d [2, 3)
//              +-- t [3, 4)
//
// So a subtree is taken whole as two numbers.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "vocab/char_classes.hpp"

namespace formcast {

// Places in the sorted order of tokens, where each subtree is one run.
struct Run {
    uint32_t start, end;
    auto operator<=>(const Run&) const = default;
};

class Trie {
  public:
    static constexpr Id kRoot = 0;
    static constexpr size_t kMaxTokenBytes = 1024;  // bounds every recursion down the trie
    static constexpr uint8_t kTall = 255;

    struct Node {
        CharClasses below;  // of the tokens in the subtree, from this node's byte on
        Run run;            // the tokens in the subtree; those that end here come first
        Id children;        // the first; the others follow it, in the order of their bytes
        uint16_t child_count : 15;
        uint16_t splits : 1;  // whether a token in the subtree ends within a character
        uint8_t byte;
        uint8_t height;  // the most bytes in such a token from this one on, or kTall if no fewer

        bool fits(Length length) const { return height <= length && height != kTall; }
    };

    // Tokens with empty text are left out.
    explicit Trie(View<std::string_view> texts);

    const Node& operator[](Id id) const { return nodes_[id]; }
    View<TokenId> tokens(Run run) const {
        return {sorted_.data() + run.start, run.end - run.start};
    }

    // The tokens that end at `node`.
    Run own(const Node& node) const {
        return {node.run.start, node.child_count ? nodes_[node.children].run.start : node.run.end};
    }

    Id child(const Node& node, uint8_t byte) const {
        std::string_view bytes(bytes_.data() + node.children, node.child_count);
        size_t place = bytes.find(static_cast<char>(byte));
        return place == bytes.npos ? kNone : node.children + static_cast<Id>(place);
    }

    uint8_t byte(Id id) const { return static_cast<uint8_t>(bytes_[id]); }

    // Calls visit(child) for each child of `node` whose byte is in `bytes`.
    template <class Visit>
    void each_child(const Node& node, const ByteSet& bytes, Visit visit) const {
        if (node.child_count > 8 && bytes.single()) {
            if (Id id = child(node, bytes.lowest()); id != kNone) visit(id);
            return;
        }
        for (Id id = node.children; id < node.children + node.child_count; ++id) {
            if (bytes.has(byte(id))) visit(id);
        }
    }

  private:
    void branch(Id id, size_t depth, View<std::string_view> texts);
    void describe(std::string_view text);

    std::vector<Node> nodes_;
    std::string bytes_;  // of each node again, packed so that siblings share a cache line
    std::vector<TokenId> sorted_;
};

}  // namespace formcast
