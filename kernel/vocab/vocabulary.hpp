// What never changes about a tokenizer. Any number of threads may read it.
#pragma once

#include <memory>
#include <unordered_map>

#include "vocab/trie.hpp"

namespace formcast {

inline constexpr Length kUsualToken = 24;  // few tokens have more characters

class Vocabulary {
  public:
    Vocabulary(View<std::string_view> texts, View<TokenId> end_tokens, View<TokenId> specials);
    Vocabulary(const Vocabulary&) = delete;

    // One token for each byte. A special token that a grammar names stands for its name.
    static std::unique_ptr<Vocabulary> of_bytes();

    size_t size() const { return roles_.size(); }
    size_t words() const { return (size() + 31) / 32; }
    std::string_view text(TokenId token) const {
        return std::string_view(characters_)
            .substr(starts_[token], starts_[token + 1] - starts_[token]);
    }

    bool is_text(TokenId token) const { return roles_[token] == Role::Text; }
    bool is_end(TokenId token) const { return roles_[token] == Role::End; }
    View<TokenId> end_tokens() const { return end_tokens_; }
    bool is_bytes() const { return is_bytes_; }

    // Whether a good share of the tokens start with one of these ASCII classes.
    bool is_wide(CharClasses classes) const;

    // The tokens that start at most `count` characters, which is less than kUsualToken.
    const Word* short_tokens(Length count) const { return &short_tokens_[count * words()]; }

    // Sets the bits of just the tokens in `runs`, which are in order and do not overlap.
    void write_runs(View<Run> runs, Word* bits) const;

    // The token with this text, a special one for choice; else kNone.
    TokenId find(std::string_view text) const;

    const Trie& trie() const { return *trie_; }
    Length longest_token() const { return longest_token_; }
    const ByteSet& alphabet() const { return alphabet_; }  // the bytes in any token
    const ByteSet& singles() const { return singles_; }    // the bytes that are tokens
    // Whether some text over the alphabet might have no tokenization.
    bool has_gaps() const { return has_gaps_; }

  private:
    enum class Role : uint8_t { Text, Special, End };

    std::string characters_;
    std::vector<size_t> starts_;
    std::vector<Role> roles_;
    std::vector<TokenId> end_tokens_;
    std::vector<Word> text_mask_, short_tokens_;
    std::unordered_map<std::string_view, TokenId> specials_;
    std::optional<Trie> trie_;
    ByteSet alphabet_, singles_;
    Length longest_token_ = 1;
    bool has_gaps_ = false;
    bool is_bytes_ = false;
};

inline void set_bit(Word* words, TokenId token) { words[token >> 5] |= Word{1} << (token & 31); }
inline void clear_bit(Word* words, TokenId token) {
    words[token >> 5] &= ~(Word{1} << (token & 31));
}
inline bool has_bit(const Word* words, TokenId token) {
    return words[token >> 5] >> (token & 31) & 1;
}

}  // namespace formcast
