// Summaries: what a terminal's state makes of the tokens below a frontier.
//
// For /[0-9]*/ at the start of the tokens {1, 12, 1], a}, the tokens 1 and 12 end inside it, and
// 1] leaves it at its `]`. No grammar enters into that, so it is worked out once for them all.
#pragma once

#include "mask/frontiers.hpp"
#include "mask/slices.hpp"
#include "vocab/vocabulary.hpp"

namespace formcast {

struct Summary {
    // The tokens that end inside the terminal or with it: those in `bits` but not in `tokens`,
    // or where there are no `bits`, those in `tokens`.
    const Word* bits = nullptr;
    View<TokenId> tokens;
    // Where other tokens go on past its end.
    Id exits = kNowhere;
    // After any of the former, the terminal can be finished within this length.
    Length reach = 0;
    // Every token that starts with a character of these classes stays inside, so the state's other
    // terminals need not look at those. Only a summary at the root has any.
    CharClasses whole;
};

class Summaries {
  public:
    Summaries(Resources& resources, Expressions& exprs, TransitionTables& tables,
              const Vocabulary& vocabulary);

    const Summary& of(Id expr, Id frontier) {
        if (frontier != frontiers_.root())
            return summaries_.get(pair_key(expr, frontier),
                                  [&] { return summarize(expr, frontier); });
        const Summary*& known = exprs_[expr].summary;
        if (!known) known = resources_.pool.keep(summarize(expr, frontier));
        return *known;
    }

    const Frontiers& frontiers() const { return frontiers_; }

    // The summary's tokens as bits alone. It must have bits.
    const Word* solid(const Summary& summary);

  private:
    class Walk;
    class Comparison;

    Summary summarize(Id expr, Id frontier);
    std::optional<Summary> from_fewer_exceptions(Id expr, Id frontier);
    std::optional<Summary> from_looser_counts(Id expr, Id frontier);
    std::optional<Summary> from_slice(Id expr, Id frontier);
    bool endless_before(Id expr, uint8_t byte);
    void store_tokens(Summary& summary, std::span<Run> runs);

    Resources& resources_;
    Expressions& exprs_;
    const Vocabulary& vocabulary_;
    const Trie& trie_;
    Frontiers frontiers_;
    TransitionTables& tables_;
    Slices slices_;
    Memo<Summary> summaries_;
    Memo<bool> endless_;
};

// With more tokens than this, it is quicker to copy all the bits than to set them one by one.
inline constexpr size_t kFewTokens = 160;

}  // namespace formcast
