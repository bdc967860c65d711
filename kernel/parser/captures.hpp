// Finds what a grammar's captures matched, by reading the tokens again.
#pragma once

#include "grammar_cache.hpp"

namespace formcast {

struct Captured {
    std::string name;
    std::string text;  // with special tokens spelled out
};

// In the order of their starts, an outer capture first. Where the text has several parses, they
// come from one that can end, if any can.
std::vector<Captured> find_captures(Epoch& epoch, const Vocabulary& vocabulary, Id start,
                                    View<TokenId> tokens);

}  // namespace formcast
