#include "vocab/trie.hpp"

namespace formcast {
namespace {

constexpr size_t kMaxNodes = (size_t{1} << 23) - 1;  // a node and a byte are packed into 32 bits

// How many bytes of `text` make up its first character, or as much of one as it holds; else 0.
size_t wide_character(std::string_view text) {
    std::optional<Lead> lead = utf8_lead(static_cast<uint8_t>(text[0]));
    if (!lead) return 0;
    size_t length = std::min<size_t>(lead->length, text.size());
    for (size_t i = 1; i < length; ++i) {
        auto byte = static_cast<uint8_t>(text[i]);
        if (byte < (i == 1 ? lead->low : 0x80) || byte > (i == 1 ? lead->high : 0xBF)) return 0;
    }
    return length;
}

}  // namespace

Trie::Trie(View<std::string_view> texts) {
    for (TokenId token = 0; token < texts.size(); ++token) {
        if (texts[token].size() > kMaxTokenBytes) {
            throw Error(Error::Limit, "token " + std::to_string(token) +
                                          " is longer than 1,024 bytes: list it in special_ids");
        }
        if (!texts[token].empty()) sorted_.push_back(token);
    }
    std::ranges::stable_sort(sorted_, {}, [&](TokenId token) { return texts[token]; });
    nodes_.push_back({.run = {0, static_cast<uint32_t>(sorted_.size())}});
    bytes_.push_back(0);
    branch(kRoot, 0, texts);
    nodes_.shrink_to_fit();
    for (TokenId token : sorted_) describe(texts[token]);
}

void Trie::branch(Id id, size_t depth, View<std::string_view> texts) {
    auto [start, end] = nodes_[id].run;
    while (start < end && texts[sorted_[start]].size() == depth) ++start;
    auto first = static_cast<Id>(nodes_.size());
    while (start < end) {
        char byte = texts[sorted_[start]][depth];
        uint32_t stop = start;
        while (stop < end && texts[sorted_[stop]][depth] == byte) ++stop;
        nodes_.push_back({.run = {start, stop}, .byte = static_cast<uint8_t>(byte)});
        bytes_.push_back(byte);
        start = stop;
    }
    if (nodes_.size() > kMaxNodes) {
        throw Error(Error::Limit, "the tokens have more than 8 million distinct prefixes");
    }
    auto last = static_cast<Id>(nodes_.size());
    nodes_[id].children = first;
    nodes_[id].child_count = (last - first) & 0x7FFF;
    for (Id child = first; child < last; ++child) branch(child, depth + 1, texts);
}

// Adds one token to `below`, `splits` and `height` of each node on its path.
void Trie::describe(std::string_view text) {
    std::vector<CharClasses> from(text.size() + 1);
    bool splits = false;
    for (size_t i = text.size(); i-- > 0;) {
        auto byte = static_cast<uint8_t>(text[i]);
        size_t wide = wide_character(text.substr(i));
        splits |= wide && wide < utf8_lead(byte)->length;
        from[i] = from[i + std::max<size_t>(wide, 1)];
        from[i].add(wide || byte < 0x80 ? CharClasses::of(byte) : CharClasses::kOther);
    }
    Id id = kRoot;
    for (size_t i = 0; i < text.size(); ++i) {
        id = child(nodes_[id], static_cast<uint8_t>(text[i]));
        Node& node = nodes_[id];
        node.below |= from[i];
        node.splits |= splits;
        node.height = static_cast<uint8_t>(std::clamp<size_t>(text.size() - i, node.height, kTall));
    }
}

}  // namespace formcast
