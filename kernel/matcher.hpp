// One sequence's place in a grammar: a parser state for each token so far, and a budget.
//
// While the budget is above what any token of a mask could need, even at a token for each byte, it
// costs one comparison. Nearer the end a token is allowed only with a plan that fits (planner.hpp).
// The matcher keeps that plan and always allows its next token, since a plan made afresh from the
// next state might be longer, and strand the sequence.
//
// A call that fails leaves the matcher as it was.
#pragma once

#include "captures.hpp"
#include "grammar_cache.hpp"
#include "util/history.hpp"

namespace formcast {

class Matcher {
  public:
    Matcher(ProgramPtr program, std::shared_ptr<GrammarCache> cache,
            std::optional<uint32_t> max_tokens, SlowRunner run_slowly);

    const Vocabulary& vocabulary() const { return cache_->vocabulary(); }

    // `words` has room for the vocabulary.
    void fill_mask(Word* words) { fill(words, tokens_left()); }
    void fill_grammar_mask(Word* words) { fill(words, kLong); }

    bool allows(TokenId token) { return step_by(token).has_value(); }
    bool try_accept(TokenId token);
    void rollback(size_t count);

    size_t accepted() const { return steps_.size() - 1; }
    bool finished() const { return steps_.back().state == kFinished; }
    bool can_end() const { return finished() || state().can_end; }
    bool must_end();
    bool closing();
    std::string forced_bytes();
    std::vector<Captured> captures();

    // Why `token` is not allowed, for an error message.
    std::string objection(TokenId token);

  private:
    static constexpr Id kFinished = kNone;

    struct Step {
        Id state;
        TokenId token = 0;  // the one that led here
        // Near the budget's end, the step whose witness is being followed. Without one, the
        // state's length is within the budget, so a token for each byte will do.
        uint32_t witnessed = kNone;
    };

    const State& state() const { return epoch_->parser[steps_.back().state]; }
    Length tokens_left() const;
    bool far_from_limits(const Mask& mask, Length tokens_left) const;
    const Mask& mask();
    void fill(Word* words, Length tokens_left);
    TokenId promised();
    Id read(TokenId token);
    std::optional<Step> step_by(TokenId token);
    void check_start();
    void enter(const EpochPtr& epoch, History<Step> steps);
    void move_on();
    Epoch::Lock lock();

    std::shared_ptr<GrammarCache> cache_;
    ProgramPtr program_;
    EpochPtr epoch_;
    std::shared_ptr<CaptureReader> captures_;  // copies share it, under the epoch's lock
    size_t bytes_on_arrival_ = 0;
    Length max_tokens_;
    History<Step> steps_;  // the start, and one for each token
    // Only the latest witness is kept, since all of them together could be quadratic.
    std::shared_ptr<const std::vector<TokenId>> witness_;
    uint32_t witness_step_ = kNone;
};

}  // namespace formcast
