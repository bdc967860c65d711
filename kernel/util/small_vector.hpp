// A vector of plain values that stays on the stack while it is short.
#pragma once

#include <cstring>
#include <memory>
#include <type_traits>

#include "util/base.hpp"

namespace formcast {

template <class T, size_t kInline = 16>
class SmallVector {
    static_assert(std::is_trivially_copyable_v<T>);

  public:
    SmallVector() {}  // not defaulted, which would clear the inline items
    SmallVector(const SmallVector&) = delete;

    T* data() { return data_; }
    const T* data() const { return data_; }
    T* begin() { return data_; }
    T* end() { return data_ + size_; }
    const T* begin() const { return data_; }
    const T* end() const { return data_ + size_; }
    size_t size() const { return size_; }
    bool empty() const { return size_ == 0; }
    T& operator[](size_t i) { return data_[i]; }
    T& back() { return data_[size_ - 1]; }

    T pop() { return data_[--size_]; }
    void shrink(size_t size) { size_ = size; }

    void push(T value) {
        if (size_ == capacity_) [[unlikely]]
            grow();
        data_[size_++] = value;
    }

    void append(View<T> values) {
        for (const T& value : values) push(value);
    }

    void sort_unique() {
        std::sort(begin(), end());
        size_ = static_cast<size_t>(std::unique(begin(), end()) - begin());
    }

  private:
    void grow() {
        std::unique_ptr<T[]> larger(new T[capacity_ * 4]);
        std::memcpy(larger.get(), data_, size_ * sizeof(T));
        heap_ = std::move(larger);
        data_ = heap_.get();
        capacity_ *= 4;
    }

    T inline_[kInline];
    std::unique_ptr<T[]> heap_;
    T* data_ = inline_;
    size_t size_ = 0;
    size_t capacity_ = kInline;
};

// Numbers its keys in the order in which they are first seen.
class Numbering {
  public:
    size_t size() const { return keys_.size(); }
    uint64_t key(Id number) { return keys_[number]; }

    // A new key gets the number that `size()` had.
    Id number(uint64_t key) {
        if (size() * 2 >= slots_.size()) grow();
        Id& slot = slot_of(key);
        if (slot == kNone) {
            slot = static_cast<Id>(size());
            keys_.push(key);
        }
        return slot;
    }

    // Whether the key is new.
    bool insert(uint64_t key) {
        size_t before = size();
        return number(key) == before;
    }

  private:
    Id& slot_of(uint64_t key) {
        for (size_t i = hash_of(key);; ++i) {
            Id& slot = slots_[i & (slots_.size() - 1)];
            if (slot == kNone || keys_[slot] == key) return slot;
        }
    }

    void grow() {
        size_t count = std::max<size_t>(32, slots_.size() * 4);
        slots_.shrink(0);
        while (slots_.size() < count) slots_.push(kNone);
        for (Id i = 0; i < size(); ++i) slot_of(keys_[i]) = i;
    }

    SmallVector<uint64_t> keys_;
    SmallVector<Id, 32> slots_;
};

}  // namespace formcast
