// A linear layer's weights, laid out for products, and the inputs that they multiply.
//
// The weights of 16 outputs make a *strip*, which a product reads from start to end. Each output
// has four bytes in each cache line of its strip, since that is what one lane of an instruction
// takes: one float32, two bfloat16 or four int8 numbers. Writing w(output, input), in bfloat16:
//
//     line 0    w(0,0) w(0,1)   w(1,0) w(1,1)   ...   w(15,0) w(15,1)
//     line 1    w(0,2) w(0,3)   w(1,2) w(1,3)   ...   w(15,2) w(15,3)
//
// float16 is only ever widened, so it has one number a lane, in half a line.
#pragma once

#include <span>
#include <vector>

#include "machine.hpp"

namespace formcast::cpu {

class Matrix {
  public:
    // `weights` is (output, input), and is converted to `format`. With `exact`,
    // bfloat16 weights multiply float32 inputs even where rounding those would be faster.
    Matrix(const std::byte* weights, Format given, Size outputs, Size inputs, Format format,
           bool exact, int threads);

    Size outputs() const { return outputs_; }
    Size inputs() const { return inputs_; }
    Size bytes() const { return std::ssize(strips_) * strip_bytes_; }
    Format input_format() const;
    std::span<const int64_t> strips() const { return strips_; }

    // The weights of one output, as an embedding looks them up.
    void read(Size output, float* to) const;

    // The matrix's part of a product.
    Product product() const;

  private:
    template <class Copy>
    void each_piece(Size output, std::byte* row, Copy copy) const;

    Format format_;
    bool exact_;
    Size outputs_, inputs_, depth_, strip_bytes_;
    Buffer<std::byte> weights_;
    std::vector<int64_t> strips_;
};

// Rows of inputs, in the format in which a matrix takes them.
class Inputs {
  public:
    void reset(const Matrix& matrix, Size rows);
    // Threads may set different rows at once.
    void set(Size row, const float* values);

    // One matrix's outputs for all the rows. They take whole strips.
    struct Target {
        const Matrix* matrix;
        const float* bias;  // Padded to whole strips, or null.
        std::span<const int64_t> strips;
        float* outputs;
        Size stride;
    };
    void multiply(std::span<const Target> targets, int threads) const;

  private:
    Format format_ = Format::float32;
    Size rows_ = 0, width_ = 0, row_bytes_ = 0;
    Buffer<std::byte> data_;
};

}  // namespace formcast::cpu
