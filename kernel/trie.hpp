// The tokens of a vocabulary, as a trie in one flat array.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "byte_set.hpp"

namespace formcast {

// A summary of the characters in some texts: a bit for each ASCII byte but 0 and 1, whose bits
// stand for the two classes below.
struct Letters {
    static constexpr unsigned kWide = 0;   // a character of several bytes, or the start of one
    static constexpr unsigned kOther = 1;  // anything else

    uint64_t low = 0, high = 0;

    void add(unsigned letter) { (letter < 64 ? low : high) |= uint64_t{1} << (letter & 63); }
    void add(Letters other) { low |= other.low, high |= other.high; }
    bool has(unsigned letter) const { return (letter < 64 ? low : high) >> (letter & 63) & 1; }
    bool within(Letters other) const { return !((low & ~other.low) | (high & ~other.high)); }

    bool may_hold(unsigned byte) const { return byte <= kOther || byte >= 0x80 || has(byte); }
};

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
        Letters below;  // of the tokens in the subtree, from this node's byte on
        Run run;        // the tokens in the subtree; those that end here come first
        Id children;    // the first; the others follow it, in the order of their bytes
        uint16_t child_count;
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

// The length of the UTF-8 character that `lead` starts, and the bounds on its second byte.
struct Lead {
    unsigned length, low, high;
};

constexpr std::optional<Lead> utf8_lead(unsigned byte) {
    if (byte < 0xC2 || byte > 0xF4) return std::nullopt;
    unsigned length = byte >= 0xF0 ? 4 : byte >= 0xE0 ? 3 : 2;
    return Lead{length,
                byte == 0xE0   ? 0xA0u
                : byte == 0xF0 ? 0x90u
                               : 0x80u,
                byte == 0xED   ? 0x9Fu
                : byte == 0xF4 ? 0x8Fu
                               : 0xBFu};
}

// The letters that lead `state` back to itself. A subtree of only those needs no walk.
template <class Step>
Letters loop_letters(Id state, const ByteSet& alphabet, Step step) {
    auto returns = [&](auto& self, Id from, unsigned low, unsigned high, unsigned left) -> bool {
        Id checked = kNone;
        for (unsigned byte = low; byte <= high; ++byte) {
            if (!alphabet.has(byte)) continue;
            Id to = step(from, static_cast<uint8_t>(byte));
            if (to == checked) continue;
            if (left == 1 ? to != state : !self(self, to, 0x80, 0xBF, left - 1)) return false;
            checked = to;
        }
        return true;
    };
    Letters letters;
    for (unsigned byte = Letters::kOther + 1; byte < 0x80; ++byte) {
        if (step(state, static_cast<uint8_t>(byte)) == state) letters.add(byte);
    }
    Id checked = kNone;
    for (unsigned byte = 0xC2; byte <= 0xF4; ++byte) {
        if (!alphabet.has(byte)) continue;
        Lead lead = *utf8_lead(byte);
        Id to = step(state, static_cast<uint8_t>(byte));
        bool usual = lead.low == 0x80 && lead.high == 0xBF;
        if (usual && to == checked) continue;
        if (!returns(returns, to, lead.low, lead.high, lead.length - 1)) return letters;
        checked = usual ? to : kNone;
    }
    letters.add(Letters::kWide);
    return letters;
}

}  // namespace formcast
