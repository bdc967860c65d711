// One set of the kernel's tables, for any number of grammars over one vocabulary.
//
// The tables only ever grow, and nothing in them moves, so what is known already (an edge, a mask)
// is followed with no lock. Adding to them takes the epoch's lock. They are freed all at once, when
// the last matcher that uses them has gone.
#pragma once

#include "budget/planner.hpp"
#include "mask/masks.hpp"
#include "parser/token_transitions.hpp"
#include "util/fork_safe_mutex.hpp"

namespace formcast {

struct Epoch {
    using Lock = std::unique_lock<std::mutex>;

    // Its size is counted in `total`, and may not pass `ceiling`.
    Epoch(const Vocabulary& vocabulary, std::shared_ptr<std::atomic<size_t>> total, size_t ceiling,
          int64_t fuel);

    // For one call, which gets a full tank of fuel, or no more than `ration`.
    Lock lock(int64_t ration = Fuel::kNoRation) {
        Lock guard(mutex);
        resources.fuel.ration(ration);
        return guard;
    }

    // The program's first state: kDead if no text over the vocabulary's bytes matches it.
    Id start(const ProgramPtr& program);

    size_t bytes() const { return resources.pool.bytes(); }

    ForkSafeMutex mutex;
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

}  // namespace formcast
