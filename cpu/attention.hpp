// Attention over the paged cache, for a pass in which the new tokens of all rows lie end to end.
//
// Keys are read where they lie, in *chunks* of 64 positions. A *task* takes some tokens and one key
// head through all of their chunks. Rows that start alike go in one task, which reads a chunk once
// for all of its rows that hold the same pages there:
//
//     positions   0-63     64-127   128-191
//     row a       pages P  pages Q  pages R      P is read once for three rows, Q once for two,
//     row b       pages P  pages Q  pages S      and R, S and T each for one.
//     row c       pages P  pages T
//
// A chunk always starts at a multiple of 64, so a token's result is the same to the last bit
// whether it is read in a prompt, decoded alone, or decoded beside rows that share its prefix.
#pragma once

#include <vector>

#include "machine.hpp"

namespace formcast::cpu {

// One layer's keys and values, each as (head, page, dim).
struct LayerCache {
    Format format;
    std::byte *keys, *values;
    Size heads, pages, key_dim, value_dim;
};

struct Scoring {
    float scale;
    float softcap = 0;             // Or 0 for none.
    const float* sinks = nullptr;  // Each query head's score for attending to nothing.
};

// The rows of a pass, as all the layers with one size of window see them.
class PagedRows {
  public:
    // Each row has a table of its pages, whose last `sizes[row]` are those of its new tokens.
    // A token sees `window` tokens, itself included, or all if that is 0.
    PagedRows(std::vector<std::vector<int64_t>> tables, const std::vector<Size>& sizes,
              Size window);

    Size tokens() const { return std::ssize(new_pages_); }
    // Throws unless the cache has all of the rows' pages.
    void check(const LayerCache& cache) const;

    // Writes a new token's keys and values, each (head, dim), to its page.
    void store(const LayerCache& cache, Size token, const float* keys, const float* values) const;

    // `queries` is (token, head, dim) with `stride` numbers to a token. `outputs` is contiguous.
    void attend(const LayerCache& cache, const Scoring& scoring, const float* queries, Size stride,
                Size heads, float* outputs, int threads) const;

  private:
    // `size` new tokens of one row. The first is at `place` in the pass and `position` in its text.
    struct Block {
        Size row, place, position, size;
    };
    using Task = std::vector<Block>;
    class Run;

    // The first position within the window of the token at `position`.
    Size first_seen(Size position) const;
    // Whether both rows have already cached the whole chunk at `position`, in the same pages.
    bool share_chunk(const Block& a, const Block& b, Size position) const;
    std::vector<Task> plan(Size key_heads, Size group, int threads) const;

    std::vector<std::vector<int64_t>> tables_;
    std::vector<Block> rows_;  // Sorted by their tables, which puts rows that start alike together.
    std::vector<int64_t> new_pages_;
    Size window_;
    int64_t last_page_ = -1;
};

}  // namespace formcast::cpu
