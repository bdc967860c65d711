// Questions about a grammar that need no vocabulary.
#pragma once

#include "grammar_cache.hpp"

namespace formcast {

struct Probe {
    size_t offset;  // how many bytes of the text some valid text starts with
    bool can_end;
    std::string next_bytes;
    std::string completion;
};

class Recognizer {
  public:
    Recognizer(size_t cache_bytes, int64_t fuel)
        : cache_(Vocabulary::of_bytes(), cache_bytes, fuel) {}

    bool is_empty(const ProgramPtr& program) {
        GrammarCache::Lock guard = cache_.lock();
        return cache_.current()->start(program) == kDead;
    }

    bool matches(const ProgramPtr& program, std::string_view text) {
        GrammarCache::Lock guard = cache_.lock();
        auto [epoch, state, offset] = follow(program, text);
        return offset == text.size() && epoch->parser[state].can_end;
    }

    std::optional<Probe> probe(const ProgramPtr& program, std::string_view text) {
        GrammarCache::Lock guard = cache_.lock();
        auto [epoch, state, offset] = follow(program, text);
        if (state == kDead) return std::nullopt;
        Parser& parser = epoch->parser;
        Probe probe{offset, parser[state].can_end, parser.next_bytes(state), ""};
        while (!parser[state].can_end) {
            Symbol symbol = epoch->planner.next_symbol(state);
            if (symbol < kSpecial) probe.completion.push_back(static_cast<char>(symbol));
            state = parser.step(state, symbol);
        }
        return probe;
    }

  private:
    struct Place {
        std::shared_ptr<Epoch> epoch;
        Id state;
        size_t offset;
    };

    Place follow(const ProgramPtr& program, std::string_view text) {
        Place place{cache_.current(), kDead, 0};
        place.state = place.epoch->start(program);
        for (; place.offset < text.size(); ++place.offset) {
            place.epoch->resources.fuel.refill();
            Id next =
                place.epoch->parser.step(place.state, static_cast<uint8_t>(text[place.offset]));
            if (next == kDead) break;
            place.state = next;
        }
        return place;
    }

    GrammarCache cache_;
};

}  // namespace formcast
