// Questions about a grammar that need no vocabulary: the parser alone, over plain bytes.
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
    Recognizer(size_t cache_bytes, int64_t fuel, SlowRunner run_slowly)
        : cache_(Vocabulary::of_bytes(), cache_bytes, fuel), run_slowly_(run_slowly) {}

    bool is_empty(const ProgramPtr& program) {
        bool empty = false;
        follow(program, "", [&](Epoch&, Id state, size_t) { empty = state == kDead; });
        return empty;
    }

    bool matches(const ProgramPtr& program, std::string_view text) {
        bool valid = false;
        follow(program, text, [&](Epoch& epoch, Id state, size_t offset) {
            valid = offset == text.size() && epoch.parser[state].can_end;
        });
        return valid;
    }

    std::optional<Probe> probe(const ProgramPtr& program, std::string_view text) {
        std::optional<Probe> probe;
        follow(program, text, [&](Epoch& epoch, Id state, size_t offset) {
            if (state == kDead) return;
            Parser& parser = epoch.parser;
            probe = {offset, parser[state].can_end, parser.next_bytes(state), ""};
            while (!parser[state].can_end) {
                Symbol symbol = epoch.planner.next_symbol(state);
                if (symbol < kSpecial) probe->completion.push_back(static_cast<char>(symbol));
                state = parser.step(state, symbol);
            }
        });
        return probe;
    }

  private:
    // Reads as much of the text as it can, and calls then(epoch, state, bytes read).
    template <class Then>
    void follow(const ProgramPtr& program, std::string_view text, Then then) {
        cache_.open(program, run_slowly_, [&](const EpochPtr& epoch) {
            Id state = epoch->start(program);
            size_t offset = 0;
            for (; offset < text.size(); ++offset) {
                epoch->resources.fuel.refill();
                Id next = epoch->parser.step(state, static_cast<uint8_t>(text[offset]));
                if (next == kDead) break;
                state = next;
            }
            then(*epoch, state, offset);
        });
    }

    GrammarCache cache_;
    SlowRunner run_slowly_;
};

}  // namespace formcast
