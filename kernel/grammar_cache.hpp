// A vocabulary and its tables, which all its matchers share.
//
// The tables only ever grow. To bound them they come in epochs: matchers pin the one that
// they use, and once it is large, new matchers start another. It is freed when the last leaves.
#pragma once

#include <mutex>

#include "budget/planner.hpp"
#include "mask/masks.hpp"
#include "parser/token_transitions.hpp"

namespace formcast {

class GrammarCache;

struct Epoch {
    explicit Epoch(const GrammarCache& cache);

    // The program's first state: kDead if no text over the vocabulary's bytes matches it.
    Id start(const ProgramPtr& program);

    size_t bytes() const { return resources.pool.bytes(); }

    Resources resources;
    Expressions exprs;
    TransitionTables tables;
    Rules rules;
    Parser parser;
    TokenTransitions token_transitions;
    Masks masks;
    Planner planner;
    ProgramCache starts;
};

class GrammarCache {
  public:
    using Lock = std::unique_lock<std::mutex>;

    GrammarCache(std::unique_ptr<Vocabulary> vocabulary, size_t cache_bytes, int64_t fuel);
    ~GrammarCache();

    const Vocabulary& vocabulary() const { return *vocabulary_; }
    size_t cached_bytes() const { return *cached_bytes_; }

    // Held for all that changes the tables. Following what is in them already takes no lock.
    Lock lock() { return Lock(mutex_); }

    // The epoch for a new matcher, with its fuel filled. Needs the lock.
    std::shared_ptr<Epoch> current();

    // Whether the matchers of `epoch` should move on rather than add to it.
    bool overgrown(const Epoch& epoch) const { return epoch.bytes() > cache_bytes_ / 2; }

  private:
    friend Epoch;
    friend struct AllCaches;

    std::unique_ptr<Vocabulary> vocabulary_;
    size_t cache_bytes_;
    int64_t fuel_;
    std::shared_ptr<std::atomic<size_t>> cached_bytes_ = std::make_shared<std::atomic<size_t>>(0);
    std::mutex mutex_;
    std::shared_ptr<Epoch> current_;
};

}  // namespace formcast
