#include "matrix.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "threads.hpp"

namespace formcast::cpu {
namespace {

// A task's rows of inputs take about this many bytes, so that they stay in the second-level cache.
constexpr Size kTaskInputBytes = 384 << 10;
// Strips are handed out in multiples of the widest tile.
constexpr Size kTaskStrips = 4;
constexpr Size kTasksPerThread = 4;

Size divided_up(Size count, Size parts) { return (count + parts - 1) / parts; }

}  // namespace

// Pairs up the two layouts of one output's weights, for packing and for unpacking. It calls
// `copy(packed, plain, bytes)` for each piece, where `packed` points into the output's strip and
// `plain` into `row`, which is laid out as `Kernels::encode` writes it.
template <class Copy>
void Matrix::each_piece(Size output, std::byte* row, Copy copy) const {
    std::byte* strip = weights_.data() + output / kStrip * strip_bytes_;
    Size lane = output % kStrip, bytes = bytes_of(depth_, format_);
    if (format_ == Format::int8) {
        for (Size index = 0; index < depth_ / kBlock; ++index) {
            auto& packed = reinterpret_cast<WeightBlock*>(strip)[index];
            auto& plain = reinterpret_cast<InputBlock*>(row)[index];
            for (Size i = 0; i < kBlock; i += 4)
                copy(packed.values[i / 4][lane], plain.values + i, 4);
            copy(packed.scales + lane, &plain.scale, 4);
        }
    } else if (format_ == Format::float16) {
        for (Size at = 0; at < bytes; at += 2) copy(strip + at * kStrip + 2 * lane, row + at, 2);
    } else {
        for (Size at = 0; at < bytes; at += 4) copy(strip + at * kStrip + 4 * lane, row + at, 4);
    }
}

// Adds 128 to int8 weights, or takes it off again.
static void shift(std::byte* row, Size depth) {
    for (InputBlock& block : std::span(reinterpret_cast<InputBlock*>(row), depth / kBlock)) {
        for (int8_t& value : block.values) value ^= -128;
    }
}

Matrix::Matrix(const std::byte* weights, Format given, Size outputs, Size inputs, Format format,
               bool exact, int threads)
    : format_(format),
      exact_(exact),
      outputs_(outputs),
      inputs_(inputs),
      depth_(padded(inputs, kBlock)),
      strip_bytes_(format == Format::int8 ? depth_ / kBlock * Size{sizeof(WeightBlock)}
                                          : bytes_of(depth_ * kStrip, format)),
      strips_(divided_up(outputs, kStrip)) {
    std::iota(strips_.begin(), strips_.end(), 0);
    weights_.reserve(bytes());
    parallel_for(std::ssize(strips_), threads, [&](Size strip) {
        std::vector<float> values(depth_);
        Buffer<std::byte> buffer;
        std::byte* row = buffer.reserve(bytes_of(depth_, format));
        for (Size output = strip * kStrip; output < (strip + 1) * kStrip; ++output) {
            if (output >= outputs) std::ranges::fill(values, 0.0f);
            else
                kernels().decode(weights + output * bytes_of(inputs, given), inputs, given,
                                 values.data());
            kernels().encode(values.data(), depth_, format, row);
            if (format == Format::int8) shift(row, depth_);
            each_piece(output, row, [](void* packed, void* plain, Size bytes) {
                std::memcpy(packed, plain, bytes);
            });
        }
    });
}

Format Matrix::input_format() const {
    if (format_ == Format::int8) return format_;
    bool rounds = format_ == Format::bfloat16 && !exact_ && kernels().multiplies_bfloat16;
    return rounds ? format_ : Format::float32;
}

void Matrix::read(Size output, float* to) const {
    thread_local Buffer<std::byte> encoded;
    thread_local Buffer<float> values;
    std::byte* row = encoded.reserve(bytes_of(depth_, format_));
    each_piece(output, row,
               [](void* packed, void* plain, Size bytes) { std::memcpy(plain, packed, bytes); });
    if (format_ == Format::int8) shift(row, depth_);
    kernels().decode(row, depth_, format_, values.reserve(depth_));
    std::copy_n(values.data(), inputs_, to);
}

Product Matrix::product() const {
    return {.weight_format = format_,
            .depth = depth_,
            .weights = weights_.data(),
            .strip_bytes = strip_bytes_};
}

void Inputs::reset(const Matrix& matrix, Size rows) {
    format_ = matrix.input_format();
    rows_ = rows;
    width_ = matrix.inputs();
    // An odd number of cache lines, so that a tile's rows do not compete for one set of the cache.
    row_bytes_ = padded(bytes_of(padded(width_, kBlock), format_), 64) | 64;
    data_.reserve(rows * row_bytes_);
}

void Inputs::set(Size row, const float* values) {
    std::byte* to = data_.data() + row * row_bytes_;
    Size whole = width_ / kBlock * kBlock;
    kernels().encode(values, whole, format_, to);
    if (whole < width_) {
        float last[kBlock] = {};
        std::copy(values + whole, values + width_, last);
        kernels().encode(last, kBlock, format_, to + bytes_of(whole, format_));
    }
}

void Inputs::multiply(std::span<const Target> targets, int threads) const {
    Size strips = 0;
    for (const Target& target : targets) strips += std::ssize(target.strips);
    if (!rows_ || !strips) return;
    Size row_parts = divided_up(rows_, std::max<Size>(kTaskInputBytes / row_bytes_, 48));
    Size task_rows = divided_up(rows_, row_parts);
    Size share = divided_up(strips, std::max(threads, 1) * kTasksPerThread);

    std::vector<Product> tasks;
    for (Size row = 0; row < rows_; row += task_rows) {
        Size left = strips;
        for (const Target& target : targets) {
            for (Size first = 0, count; first < std::ssize(target.strips); first += count) {
                // The last tasks are small, so that the threads end together.
                bool is_ending = threads > 1 && row + task_rows >= rows_;
                count = is_ending ? std::min(share, divided_up(left, 2 * threads)) : share;
                count = std::min(padded(count, kTaskStrips), std::ssize(target.strips) - first);
                left -= count;
                Product& task = tasks.emplace_back(target.matrix->product());
                task.input_format = format_;
                task.bias = target.bias;
                task.strips = target.strips.data() + first;
                task.strip_count = count;
                task.inputs = data_.data() + row * row_bytes_;
                task.input_bytes = row_bytes_;
                task.rows = std::min(task_rows, rows_ - row);
                task.outputs = target.outputs + row * target.stride + first * kStrip;
                task.output_stride = target.stride;
            }
        }
    }
    parallel_for(std::ssize(tasks), threads, [&](Size index) { kernels().multiply(tasks[index]); });
}

}  // namespace formcast::cpu
