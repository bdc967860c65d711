// A vocabulary, and the epochs of tables that its matchers share.
//
// Nearly all grammars go into one shared epoch, where each finds the work of those before it. Once
// that is large, new matchers start another, which bounds the memory. Two kinds are kept out:
//
// - A grammar that is made for one prompt would soon fill it, and send every other back to a cold
//   start. Those share an epoch among themselves.
// - A grammar that is slow to load would hold the lock that every other caller's masks need. So
//   each gets a small ration of fuel in the shared epoch. One that runs out starts again in an
//   epoch of its own, which is kept for its later matchers.
#pragma once

#include <deque>
#include <functional>

#include "epoch.hpp"

namespace formcast {

using EpochPtr = std::shared_ptr<Epoch>;

// Runs work that may take long. Python's lets its other threads go on meanwhile.
using SlowRunner = void (*)(const std::function<void()>& work);

class GrammarCache {
  public:
    GrammarCache(std::unique_ptr<Vocabulary> vocabulary, size_t cache_bytes, int64_t fuel)
        : vocabulary_(std::move(vocabulary)), cache_bytes_(cache_bytes), fuel_(fuel) {}

    const Vocabulary& vocabulary() const { return *vocabulary_; }
    size_t cached_bytes() const { return *cached_bytes_; }

    // Calls work(epoch) with the epoch for `program`, locked. The work may be started twice.
    template <class Work>
    void open(const ProgramPtr& program, SlowRunner run_slowly, Work work);

    // Whether the matchers of `epoch` should move on rather than add to it.
    bool overgrown(const Epoch& epoch) const { return epoch.bytes() > cache_bytes_ / 2; }

  private:
    static constexpr int64_t kSharedRation = 100'000;  // a few milliseconds

    EpochPtr shared_epoch(const Program& program);  // null if the program has one of its own
    EpochPtr own_epoch(const ProgramPtr& program);
    EpochPtr new_epoch() const;

    std::unique_ptr<Vocabulary> vocabulary_;
    size_t cache_bytes_;
    int64_t fuel_;
    std::shared_ptr<std::atomic<size_t>> cached_bytes_ = std::make_shared<std::atomic<size_t>>(0);
    ForkSafeMutex mutex_;  // guards only the choice of an epoch
    EpochPtr shared_, single_use_;
    std::deque<std::pair<ProgramPtr, EpochPtr>> own_;  // the most recently used first
};

template <class Work>
void GrammarCache::open(const ProgramPtr& program, SlowRunner run_slowly, Work work) {
    if (EpochPtr epoch = shared_epoch(*program)) {
        Epoch::Lock guard = epoch->lock(kSharedRation);
        try {
            return work(epoch);
        } catch (const Error&) {
            if (!epoch->resources.fuel.is_dry()) throw;
        }
    }
    run_slowly([&] {
        EpochPtr epoch = own_epoch(program);
        Epoch::Lock guard = epoch->lock();
        work(epoch);
    });
}

}  // namespace formcast
