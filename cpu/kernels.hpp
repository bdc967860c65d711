// The inner loops, which are compiled once for each instruction set, and the data that they take.
//
// Every loop computes a token's numbers by the same operations in the same order, whatever other
// tokens are in the pass and however many threads there are. That matters more in 8 and 16 bits
// than in 32: a difference in the last bit flips a later rounding, and soon changes a greedy
// output.
#pragma once

#include <cstddef>
#include <cstdint>

namespace formcast::cpu {

using Size = std::ptrdiff_t;

// How numbers are stored. Only weights and the inputs of products can be int8.
enum class Format { float32, float16, bfloat16, int8 };

// A *strip* is this many outputs of a linear layer, whose weights are interleaved (see matrix.hpp).
constexpr Size kStrip = 16;
// In int8, this many inputs share one scale. Every format pads its inputs to a multiple of it.
constexpr Size kBlock = 64;
// Attention reads this many keys at a time.
constexpr Size kChunk = 64;
// No vector is wider than this many floats. Rows of floats are padded to a multiple of it.
constexpr Size kWidestVector = 16;

// A block of one token's inputs in int8.
struct InputBlock {
    int8_t values[kBlock];
    float scale;
    int32_t offset;  // -128 times the sum of the values, which undoes the weights' shift.
};

// A block of a strip's weights in int8. They are shifted up by 128, since the instruction that
// multiplies bytes wants one side unsigned.
struct WeightBlock {
    uint8_t values[kBlock / 4][kStrip][4];
    float scales[kStrip];
};

// Some rows of inputs times some strips of weights.
struct Product {
    Format weight_format, input_format;
    Size depth;  // The number of inputs, padded.
    const std::byte* weights;
    Size strip_bytes;
    const float* bias;      // Padded to whole strips, or null.
    const int64_t* strips;  // Which strips to multiply by. Their outputs lie end to end.
    Size strip_count;
    const std::byte* inputs;
    Size input_bytes;  // From one row to the next.
    Size rows;
    float* outputs;
    Size output_stride;
};

// One head's keys or values in the cache, as (page, dim).
struct HeadPages {
    Format format;
    const std::byte* data;
    Size dim;
};

// A query's progress through its keys: the running state of an online softmax.
struct Softmax {
    float sums[kWidestVector];  // They add up to the sum of exp(score - greatest).
    float greatest;
    Size first, last;  // The positions of the keys that the query sees.
};

// Some queries, and the chunk of keys at `position` that they attend to next.
struct Chunk {
    HeadPages keys, values;
    const int64_t* pages;  // Of the chunk's keys. The queries see only from `begin` to `end`.
    Size position, begin, end;
    Size later_pages;  // How many of the pages after `end` to prefetch for the next chunk.
    float softcap;     // Or 0.
    Size count;
    const float* queries;  // (query, padded dim), scaled.
    Softmax* softmaxes;
    float* outputs;  // (query, padded dim), not yet divided by the sums.
    float* scratch;  // kChunk times the padded dims of a key and a value.
};

struct Kernels {
    bool multiplies_bfloat16;
    void (*multiply)(const Product&);
    void (*attend)(const Chunk&);
    // Converts `count` numbers, which for int8 are whole blocks.
    void (*encode)(const float* from, Size count, Format format, std::byte* to);
    void (*decode)(const std::byte* from, Size count, Format format, float* to);
    void (*rms_norm)(const float* from, Size count, const float* weight, float epsilon, float* to);
    // to = silu(gate) * up. All three can be read and written up to a whole vector.
    void (*gate)(const float* gate, const float* up, Size count, float* to);
};

// Functions here are static, so that the linker never picks a copy that was compiled for AVX-512.
static constexpr Size padded(Size count, Size multiple) {
    return (count + multiple - 1) / multiple * multiple;
}

static constexpr Size bytes_of(Size count, Format format) {
    if (format == Format::int8) return count / kBlock * Size{sizeof(InputBlock)};
    return count * (format == Format::float32 ? 4 : 2);
}

}  // namespace formcast::cpu
