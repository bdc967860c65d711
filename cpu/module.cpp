// The Python module `formcast._cpu`. It takes NumPy arrays, and checks their shapes.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <stdexcept>

#include "decoder_layer.hpp"
#include "threads.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace formcast::cpu {
namespace {

template <class... Traits>
using Array = nb::ndarray<Traits..., nb::c_contig, nb::device::cpu>;
template <int Axes>
using In = Array<const float, nb::ndim<Axes>>;
template <int Axes>
using Out = Array<float, nb::ndim<Axes>>;
using Indices = Array<const int64_t, nb::ndim<1>>;
using Pages = Array<nb::ndim<3>>;
using NormParts = std::pair<In<1>, float>;
using LinearParts = std::pair<std::shared_ptr<Matrix>, std::optional<In<1>>>;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

void require(bool condition, const char* message) {
    if (!condition) throw std::invalid_argument(message);
}

template <class Given, class... Sizes>
void require_shape(const Given& array, Sizes... sizes) {
    size_t axis = 0;
    require(((static_cast<Size>(array.shape(axis++)) == static_cast<Size>(sizes)) && ...),
            "an array has the wrong shape");
}

std::span<const int64_t> checked(const Indices& indices, Size limit) {
    std::span<const int64_t> all(indices.data(), indices.size());
    for (int64_t index : all) {
        if (index < 0 || index >= limit) throw std::out_of_range("an index is out of range");
    }
    return all;
}

// NumPy has no bfloat16, so its bits come as uint16.
Format format_of(nb::dlpack::dtype type) {
    if (type == nb::dtype<float>()) return Format::float32;
    if (type == nb::dtype<uint16_t>()) return Format::bfloat16;
    require(type.code == nb::dtype<float>().code && type.bits == 16,
            "an array has the wrong dtype");
    return Format::float16;
}

LayerCache cache_of(const PagedRows& rows, const Pages& keys, const Pages& values) {
    require_shape(values, keys.shape(0), keys.shape(1));
    require(keys.dtype() == values.dtype() && keys.size() && values.size(), "a malformed cache");
    LayerCache cache{format_of(keys.dtype()),
                     static_cast<std::byte*>(keys.data()),
                     static_cast<std::byte*>(values.data()),
                     keys.shape_ptr()[0],
                     keys.shape_ptr()[1],
                     keys.shape_ptr()[2],
                     values.shape_ptr()[2]};
    rows.check(cache);
    return cache;
}

Norm norm_of(const NormParts& parts) {
    return {{parts.first.data(), parts.first.data() + parts.first.size()}, parts.second};
}

Linear linear_of(const LinearParts& parts) {
    const auto& [matrix, bias] = parts;
    require(matrix != nullptr, "a linear layer needs a matrix");
    Linear linear{matrix};
    if (bias) {
        require_shape(*bias, matrix->outputs());
        linear.bias.assign(bias->data(), bias->data() + bias->size());
        linear.bias.resize(padded(matrix->outputs(), kStrip));
    }
    return linear;
}

void make_matrix(Matrix* self, const Array<nb::ro, nb::ndim<2>>& weights, Format format, bool exact,
                 int threads) {
    require(weights.size(), "a matrix cannot be empty");
    new (self) Matrix(static_cast<const std::byte*>(weights.data()), format_of(weights.dtype()),
                      weights.shape(0), weights.shape(1), format, exact, threads);
}

void multiply(const Matrix& matrix, const In<2>& values, const std::optional<Indices>& strips,
              const Out<2>& outputs, int threads) {
    auto chosen = strips ? checked(*strips, std::ssize(matrix.strips())) : matrix.strips();
    Size rows = values.shape(0), stride = std::ssize(chosen) * kStrip;
    require_shape(values, rows, matrix.inputs());
    require_shape(outputs, rows, stride);
    thread_local Inputs of_this_thread;
    Inputs& inputs = of_this_thread;
    inputs.reset(matrix, rows);
    for_each_row(rows, threads,
                 [&](Size row) { inputs.set(row, values.data() + row * matrix.inputs()); });
    Inputs::Target target{&matrix, nullptr, chosen, outputs.data(), stride};
    inputs.multiply({&target, 1}, threads);
}

void read(const Matrix& matrix, const Indices& indices, const Out<2>& outputs, int threads) {
    auto chosen = checked(indices, matrix.outputs());
    require_shape(outputs, chosen.size(), matrix.inputs());
    for_each_row(std::ssize(chosen), threads, [&](Size row) {
        matrix.read(chosen[row], outputs.data() + row * matrix.inputs());
    });
}

void make_rows(PagedRows* self, const std::vector<Indices>& tables, const std::vector<Size>& sizes,
               Size window) {
    std::vector<std::vector<int64_t>> copies;
    for (const Indices& table : tables)
        copies.emplace_back(table.data(), table.data() + table.size());
    new (self) PagedRows(std::move(copies), sizes, window);
}

void attend(const PagedRows& rows, const In<3>& query, const In<3>& key, const In<3>& value,
            const Pages& keys, const Pages& values, const Out<3>& outputs, float scale,
            float softcap, const std::optional<In<1>>& sinks, int threads) {
    LayerCache cache = cache_of(rows, keys, values);
    Size tokens = rows.tokens(), heads = query.shape(1);
    require(heads && heads % cache.heads == 0, "the query heads do not divide among the key heads");
    require_shape(query, tokens, heads, cache.key_dim);
    require_shape(key, tokens, cache.heads, cache.key_dim);
    require_shape(value, tokens, cache.heads, cache.value_dim);
    require_shape(outputs, tokens, heads, cache.value_dim);
    if (sinks) require_shape(*sinks, heads);
    for_each_row(tokens, threads, [&](Size token) {
        rows.store(cache, token, key.data() + token * cache.heads * cache.key_dim,
                   value.data() + token * cache.heads * cache.value_dim);
    });
    rows.attend(cache, {scale, softcap, sinks ? sinks->data() : nullptr}, query.data(),
                heads * cache.key_dim, heads, outputs.data(), threads);
}

void make_layer(DecoderLayer* self, const NormParts& attention_norm, const LinearParts& query,
                const LinearParts& key, const LinearParts& value, const LinearParts& attention_out,
                const std::optional<NormParts>& query_norm,
                const std::optional<NormParts>& key_norm, Size head_dim, float attention_scale,
                const NormParts& mlp_norm, const LinearParts& gate,
                const std::optional<LinearParts>& up, const LinearParts& down,
                float residual_scale) {
    auto if_any = [](const std::optional<NormParts>& parts) {
        return parts ? std::optional(norm_of(*parts)) : std::nullopt;
    };
    DecoderLayer layer{norm_of(attention_norm),  linear_of(query),
                       linear_of(key),           linear_of(value),
                       linear_of(attention_out), if_any(query_norm),
                       if_any(key_norm),         head_dim,
                       attention_scale,          norm_of(mlp_norm),
                       linear_of(gate),          up ? linear_of(*up) : Linear{},
                       linear_of(down),          residual_scale};
    layer.check();
    new (self) DecoderLayer(std::move(layer));
}

void run_layer(const DecoderLayer& layer, const In<2>& hidden,
               const std::optional<std::pair<In<2>, In<2>>>& rotations, const PagedRows& rows,
               const Pages& keys, const Pages& values, const Out<2>& outputs, int threads) {
    LayerCache cache = cache_of(rows, keys, values);
    require_shape(keys, layer.key.outputs() / layer.head_dim, cache.pages, layer.head_dim);
    require_shape(values, cache.heads, cache.pages, layer.head_dim);
    require_shape(hidden, rows.tokens(), layer.width());
    require_shape(outputs, rows.tokens(), layer.width());
    Rotations turns{};
    if (rotations) {
        require_shape(rotations->first, rows.tokens(), layer.head_dim);
        require_shape(rotations->second, rows.tokens(), layer.head_dim);
        turns = {rotations->first.data(), rotations->second.data()};
    }
    with_team(threads,
              [&] { layer.run(hidden.data(), turns, rows, cache, outputs.data(), threads); });
}

}  // namespace
}  // namespace formcast::cpu

NB_MODULE(_cpu, module) {
    using namespace formcast::cpu;
    // A model is often alive when Python exits, and that is no leak.
    nb::set_leak_warnings(false);

    module.attr("STRIP") = kStrip;
    module.def("instruction_sets", instruction_sets);
    module.def("use_instruction_set", use_instruction_set, "name"_a);
    module.def(
        "discard", [](const Array<>& array) { discard(array.data(), array.nbytes()); },
        "array"_a.noconvert());

    nb::enum_<Format>(module, "Format")
        .value("float32", Format::float32)
        .value("float16", Format::float16)
        .value("bfloat16", Format::bfloat16)
        .value("int8", Format::int8);

    // An array that is written to is never converted, since the copy would get the result.
    nb::class_<Matrix>(module, "Matrix")
        .def("__init__", make_matrix, "weights"_a, "format"_a, "exact"_a = false, "threads"_a = 1)
        .def_prop_ro("outputs", &Matrix::outputs)
        .def_prop_ro("inputs", &Matrix::inputs)
        .def_prop_ro("nbytes", &Matrix::bytes)
        .def("multiply", multiply, "inputs"_a, "strips"_a.none(), "outputs"_a.noconvert(),
             "threads"_a, Unlocked())
        .def("read", formcast::cpu::read, "indices"_a, "outputs"_a.noconvert(), "threads"_a,
             Unlocked());

    nb::class_<PagedRows>(module, "PagedRows")
        .def("__init__", make_rows, "tables"_a, "sizes"_a, "window"_a)
        .def("attend", attend, "query"_a, "key"_a, "value"_a, "keys"_a.noconvert(),
             "values"_a.noconvert(), "outputs"_a.noconvert(), "scale"_a, "softcap"_a,
             "sinks"_a.none(), "threads"_a, Unlocked());

    nb::class_<DecoderLayer>(module, "DecoderLayer")
        .def("__init__", make_layer, "attention_norm"_a, "query"_a, "key"_a, "value"_a,
             "attention_out"_a, "query_norm"_a.none(), "key_norm"_a.none(), "head_dim"_a,
             "attention_scale"_a, "mlp_norm"_a, "gate"_a, "up"_a.none(), "down"_a,
             "residual_scale"_a)
        .def("run", run_layer, "hidden"_a, "rotations"_a.none(), "rows"_a, "keys"_a.noconvert(),
             "values"_a.noconvert(), "outputs"_a.noconvert(), "threads"_a, Unlocked());
}
