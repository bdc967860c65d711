#include "vocab/vocabulary.hpp"

namespace formcast {

Vocabulary::Vocabulary(View<std::string_view> texts, View<TokenId> end_tokens,
                       View<TokenId> specials)
    : starts_{0},
      roles_(texts.size(), Role::Text),
      end_tokens_(end_tokens.begin(), end_tokens.end()) {
    for (std::string_view text : texts) starts_.push_back((characters_ += text).size());
    for (auto [tokens, role] :
         {std::pair(specials, Role::Special), std::pair(end_tokens, Role::End)}) {
        for (TokenId token : tokens) {
            if (token >= size()) throw Error(Error::Option, "a special token's id is out of range");
            roles_[token] = role;
            specials_.emplace(text(token), token);
        }
    }

    text_mask_.resize(words());
    short_tokens_.resize(kUsualToken * words());
    std::vector<std::string_view> ordinary(size());
    for (TokenId token = 0; token < size(); ++token) {
        if (!is_text(token) || text(token).empty()) continue;
        std::string_view bytes = ordinary[token] = text(token);
        set_bit(text_mask_.data(), token);
        auto starts = std::ranges::count_if(bytes, [](char byte) { return (byte & 0xC0) != 0x80; });
        for (auto count = static_cast<size_t>(starts); count < kUsualToken; ++count)
            set_bit(&short_tokens_[count * words()], token);
        for (char byte : bytes) alphabet_.add(static_cast<uint8_t>(byte));
        if (bytes.size() == 1) singles_.add(static_cast<uint8_t>(bytes[0]));
        longest_token_ = std::max(longest_token_, static_cast<Length>(bytes.size()));
    }
    has_gaps_ = alphabet_ != singles_;
    trie_.emplace(ordinary);
}

std::unique_ptr<Vocabulary> Vocabulary::of_bytes() {
    std::string bytes;
    for (int byte = 0; byte < 256; ++byte) bytes.push_back(static_cast<char>(byte));
    std::vector<std::string_view> texts;
    for (const char& byte : bytes) texts.emplace_back(&byte, 1);
    auto vocabulary = std::make_unique<Vocabulary>(texts, View<TokenId>{}, View<TokenId>{});
    vocabulary->is_bytes_ = true;
    return vocabulary;
}

bool Vocabulary::is_wide(CharClasses classes) const {
    if (classes.count() < 2) return false;
    const Trie::Node& root = trie()[Trie::kRoot];
    size_t count = 0;
    trie().each_child(root, ByteSet{{classes.low, classes.high}},
                      [&](Id id) { count += trie()[id].run.end - trie()[id].run.start; });
    return count * 8 >= root.run.end;
}

void Vocabulary::write_runs(View<Run> runs, Word* bits) const {
    size_t count = 0;
    for (Run run : runs) count += run.end - run.start;
    uint32_t total = trie()[Trie::kRoot].run.end;
    if (count <= total / 2) {
        std::fill_n(bits, words(), 0);
        for (Run run : runs) {
            for (TokenId token : trie().tokens(run)) set_bit(bits, token);
        }
        return;
    }
    std::ranges::copy(text_mask_, bits);
    uint32_t end = 0;
    for (Run run : runs) {
        for (TokenId token : trie().tokens({end, run.start})) clear_bit(bits, token);
        end = run.end;
    }
    for (TokenId token : trie().tokens({end, total})) clear_bit(bits, token);
}

TokenId Vocabulary::find(std::string_view text) const {
    if (auto found = specials_.find(text); found != specials_.end()) return found->second;
    Id node = Trie::kRoot;
    for (char byte : text) {
        node = trie().child(trie()[node], static_cast<uint8_t>(byte));
        if (node == kNone) return kNone;
    }
    View<TokenId> tokens = trie().tokens(trie().own(trie()[node]));
    return tokens.empty() ? kNone : tokens[0];
}

}  // namespace formcast
