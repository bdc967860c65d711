#include "vocabulary.hpp"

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
    std::vector<std::string_view> ordinary(size());
    for (TokenId token = 0; token < size(); ++token) {
        if (!is_text(token) || text(token).empty()) continue;
        std::string_view bytes = ordinary[token] = text(token);
        set_bit(text_mask_.data(), token);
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
