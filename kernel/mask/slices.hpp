// Slices: the vocabulary cut in two, into the tokens that a guarantee covers and a trie of the
// rest.
//
// Most wide terminal states take any run of ordinary characters, so they share a few slices. Of
// {the, them, the", \n}, the first two are then one bitset that is ready, and only the paths to the
// last two are walked. In a real vocabulary that leaves a few thousand tokens out of 100,000.
#pragma once

#include "mask/transition_tables.hpp"
#include "vocab/vocabulary.hpp"

namespace formcast {

struct Slice {
    // A node on the way to tokens that are not covered. Its subtree's entries follow it.
    struct Entry {
        Id node;
        uint32_t end : 23;     // the entry after its subtree
        uint32_t covered : 1;  // whether the text up to here is; if not, it has no entries below
        uint32_t byte : 8;
    };

    Guarantee guarantee;
    const Word* covered;
    View<Entry> rest;
};

class Slices {
  public:
    // With `whole_characters`, a token that ends within a character is left to the rest.
    Slices(Resources& resources, const Vocabulary& vocabulary, bool whole_characters)
        : resources_(resources),
          vocabulary_(vocabulary),
          whole_characters_(whole_characters),
          slices_(resources.pool),
          index_(resources.pool) {}

    const Slice& of(const Guarantee& guarantee);

  private:
    class Cut;

    Resources& resources_;
    const Vocabulary& vocabulary_;
    bool whole_characters_;
    Arena<Slice> slices_;
    Index index_;
};

}  // namespace formcast
