// Turns the regular nodes of programs into expressions.
#pragma once

#include "grammar/program.hpp"
#include "regex/expressions.hpp"
#include "vocab/vocabulary.hpp"

namespace formcast {

// A value for each program seen, found again by the program's structure.
class ProgramCache {
  public:
    explicit ProgramCache(Pool& pool) : pool_(pool), index_(pool) {}

    template <class Compute>
    Id get(const ProgramPtr& program, Compute compute) {
        Id id = index_.find(program->hash,
                            [&](Id other) { return *entries_[other].first == *program; });
        if (id != kNone) return entries_[id].second;
        Id value = compute();
        pool_.charge(program->bytes());
        entries_.emplace_back(program, value);
        index_.insert(program->hash, static_cast<Id>(entries_.size() - 1));
        return value;
    }

  private:
    Pool& pool_;
    Index index_;
    std::vector<std::pair<ProgramPtr, Id>> entries_;
};

class Terminals {
  public:
    Terminals(Resources& resources, Expressions& exprs, const Vocabulary& vocabulary)
        : resources_(resources), exprs_(exprs), vocabulary_(vocabulary), cache_(resources.pool) {}

    // The expression for a regular node. `done` has a place for each node, kNone at first.
    Id lower(const Program& program, Id node, std::vector<Id>& done);

    Id token(const Program& program, const Program::Node& node);

  private:
    Id combine(const Program& program, const Program::Node& node, View<Id> parts);
    Id automaton(const Program::Node& node, View<uint32_t> numbers, View<Id> labels);

    Resources& resources_;
    Expressions& exprs_;
    const Vocabulary& vocabulary_;
    ProgramCache cache_;
};

}  // namespace formcast
