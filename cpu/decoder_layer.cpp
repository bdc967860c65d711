#include "decoder_layer.hpp"

#include <atomic>
#include <stdexcept>

#include "threads.hpp"

namespace formcast::cpu {
namespace {

struct Workspace {
    Inputs inputs;
    Buffer<float> products, attended;
};

// One workspace is kept from call to call, since fresh memory costs a fault for each page.
std::atomic<Workspace*> spare_workspace = nullptr;

auto borrow_workspace() {
    auto give_back = [](Workspace* workspace) { delete spare_workspace.exchange(workspace); };
    Workspace* spare = spare_workspace.exchange(nullptr);
    return std::unique_ptr<Workspace, decltype(give_back)>(spare ? spare : new Workspace);
}

// The outputs of some linear layers for the same inputs. A token's lie side by side.
class Outputs {
  public:
    Outputs(Workspace& workspace, std::initializer_list<const Linear*> layers, Size tokens,
            int threads) {
        for (const Linear* layer : layers)
            stride_ += layer->matrix ? padded(layer->outputs(), kStrip) : 0;
        float* start = workspace.products.reserve(tokens * stride_);
        for (const Linear* layer : layers) {
            const Matrix* matrix = layer->matrix.get();
            if (!matrix) continue;
            const float* bias = layer->bias.empty() ? nullptr : layer->bias.data();
            targets_.push_back({matrix, bias, matrix->strips(), start, stride_});
            start += padded(matrix->outputs(), kStrip);
        }
        workspace.inputs.multiply(targets_, threads);
    }

    float* of(Size layer, Size token) const { return targets_[layer].outputs + token * stride_; }
    Size stride() const { return stride_; }

  private:
    Size stride_ = kWidestVector;  // One vector more than the outputs: `Kernels::gate` may read it.
    std::vector<Inputs::Target> targets_;
};

float* scratch_row(Size count) {
    thread_local Buffer<float> row;
    return row.reserve(padded(count, kWidestVector));
}

// Applies the norm and the rotary embedding to each of a token's query or key heads. Dimension i is
// rotated with i + dim / 2, as in transformers.
void place_heads(float* heads, Size count, Size dim, const std::optional<Norm>& norm,
                 Rotations rotations, Size token) {
    for (float* head = heads; head < heads + count; head += dim) {
        if (norm) norm->apply(head, head);
        if (!rotations.cos) continue;
        const float *cos = rotations.cos + token * dim, *sin = rotations.sin + token * dim;
        for (Size i = 0, half = dim / 2; i < half; ++i) {
            float a = head[i], b = head[i + half];
            head[i] = a * cos[i] - b * sin[i];
            head[i + half] = b * cos[i] + a * sin[i];
        }
    }
}

void add_scaled(const float* residual, const float* change, float scale, Size count, float* to) {
    for (Size i = 0; i < count; ++i) to[i] = residual[i] + change[i] * scale;
}

}  // namespace

void DecoderLayer::check() const {
    auto reads_like = [](const Linear& a, const Linear& b) {
        return a.inputs() == b.inputs() && a.matrix->input_format() == b.matrix->input_format();
    };
    auto has_size = [](const std::optional<Norm>& norm, Size size) {
        return !norm || std::ssize(norm->weight) == size;
    };
    bool attention_fits = head_dim > 0 && head_dim % 2 == 0 && reads_like(query, key) &&
                          reads_like(query, value) && key.outputs() == value.outputs() &&
                          key.outputs() % head_dim == 0 && query.outputs() % key.outputs() == 0 &&
                          attention_out.inputs() == query.outputs() &&
                          attention_out.outputs() == width();
    bool mlp_fits = gate.inputs() == width() && down.outputs() == width() &&
                    gate.outputs() == (up.matrix ? 1 : 2) * down.inputs() &&
                    (!up.matrix || (reads_like(gate, up) && up.outputs() == gate.outputs()));
    bool norms_fit = has_size(attention_norm, width()) && has_size(mlp_norm, width()) &&
                     has_size(query_norm, head_dim) && has_size(key_norm, head_dim);
    if (!(attention_fits && mlp_fits && norms_fit)) {
        throw std::invalid_argument("the parts of the layer do not fit each other");
    }
}

void DecoderLayer::run(const float* hidden, Rotations rotations, const PagedRows& rows,
                       const LayerCache& cache, float* outputs, int threads) const {
    auto borrowed = borrow_workspace();
    Workspace& workspace = *borrowed;
    Inputs& inputs = workspace.inputs;
    const Size tokens = rows.tokens(), size = width(), queries = query.outputs(),
               inner = down.inputs();
    auto each_token = [&](const std::function<void(Size)>& task) {
        for_each_row(tokens, threads, task);
    };
    auto set_normed = [&](const Norm& norm, const float* from, Size token) {
        float* normed = scratch_row(size);
        norm.apply(from + token * size, normed);
        inputs.set(token, normed);
    };

    inputs.reset(*query.matrix, tokens);
    each_token([&](Size token) { set_normed(attention_norm, hidden, token); });
    Outputs heads(workspace, {&query, &key, &value}, tokens, threads);
    each_token([&](Size token) {
        place_heads(heads.of(0, token), queries, head_dim, query_norm, rotations, token);
        place_heads(heads.of(1, token), key.outputs(), head_dim, key_norm, rotations, token);
        rows.store(cache, token, heads.of(1, token), heads.of(2, token));
    });
    float* attended = workspace.attended.reserve(tokens * queries);
    rows.attend(cache, {attention_scale}, heads.of(0, 0), heads.stride(), queries / head_dim,
                attended, threads);
    inputs.reset(*attention_out.matrix, tokens);
    each_token([&](Size token) { inputs.set(token, attended + token * queries); });
    Outputs mixed(workspace, {&attention_out}, tokens, threads);

    inputs.reset(*gate.matrix, tokens);
    each_token([&](Size token) {
        add_scaled(hidden + token * size, mixed.of(0, token), residual_scale, size,
                   outputs + token * size);
        set_normed(mlp_norm, outputs, token);
    });
    Outputs wide(workspace, {&gate, &up}, tokens, threads);
    inputs.reset(*down.matrix, tokens);
    each_token([&](Size token) {
        float *gates = wide.of(0, token), *gated = scratch_row(inner);
        kernels().gate(gates, up.matrix ? wide.of(1, token) : gates + inner, inner, gated);
        inputs.set(token, gated);
    });
    Outputs narrow(workspace, {&down}, tokens, threads);
    each_token([&](Size token) {
        float* row = outputs + token * size;
        add_scaled(row, narrow.of(0, token), residual_scale, size, row);
    });
}

}  // namespace formcast::cpu
