// Llama's decoder layer in one call. Mistral, Qwen and Granite have it too.
//
// A decoding step is mostly small operators, each of which costs Python and torch far more than its
// arithmetic, and each of which has to win the interpreter's lock back from a server's other
// threads.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "attention.hpp"
#include "matrix.hpp"

namespace formcast::cpu {

struct Norm {
    std::vector<float> weight;
    float epsilon;

    void apply(const float* from, float* to) const {
        kernels().rms_norm(from, std::ssize(weight), weight.data(), epsilon, to);
    }
};

struct Linear {
    std::shared_ptr<const Matrix> matrix;
    std::vector<float> bias;  // Padded to whole strips, or empty.

    Size inputs() const { return matrix->inputs(); }
    Size outputs() const { return matrix->outputs(); }
};

// The cosines and sines of the rotary embedding, each (token, dim). Null if there is none.
struct Rotations {
    const float *cos, *sin;
};

struct DecoderLayer {
    Norm attention_norm;
    Linear query, key, value, attention_out;
    std::optional<Norm> query_norm, key_norm;  // Of each head.
    Size head_dim;
    float attention_scale;
    Norm mlp_norm;
    Linear gate, up, down;  // If `up` has no matrix, it is the second half of `gate`.
    float residual_scale;

    Size width() const { return query.inputs(); }
    // Throws unless the parts fit each other.
    void check() const;
    // `hidden` and `outputs` are (token, width).
    void run(const float* hidden, Rotations rotations, const PagedRows& rows,
             const LayerCache& cache, float* outputs, int threads) const;
};

}  // namespace formcast::cpu
