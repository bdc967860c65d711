// The caller's memory for masks: rows of int32 words, checked and held for the length of a call.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <bit>
#include <optional>

#include "util/base.hpp"

namespace formcast {

class MaskBuffer {
  public:
    // Takes anything with the buffer protocol, or a tensor on the CPU.
    explicit MaskBuffer(nanobind::handle source) {
        if (PyObject_CheckBuffer(source.ptr())) from_buffer(source);
        else from_tensor(source);
        if (reinterpret_cast<uintptr_t>(words_) % alignof(Word))
            refuse("is not aligned to 4 bytes");
    }

    // Checks that it can be taken as `rows` rows of at least `words` words.
    void require(size_t rows, size_t words) {
        if (rows_ == 0 || (rows == 1 && rows_ == 1)) width_ = rows ? size_ / rows : 0;
        if (rows_ != 0 && rows_ < rows) {
            refuse("has " + std::to_string(rows_) + " rows, but " + std::to_string(rows) +
                   " are needed");
        }
        if (rows_ == 0 && rows > 1 && size_ % rows)
            refuse("cannot be cut into " + std::to_string(rows) + " equal rows");
        if (rows > 0 && width_ < words) {
            refuse("has " + std::to_string(width_) + " words a row, but the vocabulary needs " +
                   std::to_string(words));
        }
    }

    size_t rows() const { return rows_; }
    std::span<Word> row(size_t index) const { return {words_ + index * width_, width_}; }

  private:
    struct Held {
        Py_buffer view{};
        ~Held() { PyBuffer_Release(&view); }
    };

    [[noreturn]] static void refuse(const std::string& why) {
        throw Error(Error::Option,
                    "the mask buffer " + why +
                        ": give writable, contiguous int32 words in host memory, such as "
                        "numpy.zeros(vocabulary.mask_words, numpy.int32)");
    }

    void from_buffer(nanobind::handle source) {
        Py_buffer& view = held_.view;
        if (PyObject_GetBuffer(source.ptr(), &view,
                               PyBUF_WRITABLE | PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)) {
            PyErr_Clear();
            refuse("is read-only or not contiguous");
        }
        std::string_view format = view.format ? view.format : "B";
        if (format.size() == 2 &&
            (format[0] == '@' || format[0] == '=' ||
             format[0] == (std::endian::native == std::endian::little ? '<' : '>'))) {
            format.remove_prefix(1);
        }
        if (view.itemsize != 4 || format.size() != 1 || format.find_first_of("iIlL") != 0) {
            refuse("holds items of type '" + std::string(format) + "'");
        }
        describe(view.buf, static_cast<size_t>(view.len) / 4, static_cast<size_t>(view.ndim),
                 view.ndim == 2 ? static_cast<size_t>(view.shape[0]) : 0);
    }

    void from_tensor(nanobind::handle source) {
        if (!nanobind::try_cast(source, tensor_.emplace(), false) || !tensor_->is_valid()) {
            refuse(std::string("is a ") + Py_TYPE(source.ptr())->tp_name +
                   " that cannot be written to here");
        }
        describe(tensor_->data(), tensor_->size(), tensor_->ndim(),
                 tensor_->ndim() == 2 ? tensor_->shape(0) : 0);
    }

    void describe(void* data, size_t size, size_t dimensions, size_t rows) {
        if (dimensions > 2) refuse("has more than two dimensions");
        words_ = static_cast<Word*>(data);
        size_ = size;
        rows_ = rows;
        width_ = rows ? size / rows : size;
    }

    Held held_;
    std::optional<nanobind::ndarray<int32_t, nanobind::c_contig, nanobind::device::cpu>> tensor_;
    Word* words_ = nullptr;
    size_t size_ = 0;
    size_t rows_ = 0;  // 0 if it is flat
    size_t width_ = 0;
};

}  // namespace formcast
