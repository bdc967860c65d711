// The memory of one epoch of tables: counted, never moved, and freed all at once.
#pragma once

#include <atomic>
#include <cstring>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>
#include <vector>

#include "util/base.hpp"
#include "util/byte_set.hpp"

namespace formcast {

class Pool {
  public:
    // `total` sums all the pools of one vocabulary. Past `ceiling`, allocation fails.
    Pool(std::shared_ptr<std::atomic<size_t>> total, size_t ceiling);
    ~Pool();
    Pool(const Pool&) = delete;

    size_t bytes() const { return bytes_.load(std::memory_order_relaxed); }

    // Counts memory that is held elsewhere for as long as the pool lives.
    void charge(size_t size);

    // Readies the next block if this one runs low, so that the steps to come do not wait for the
    // system to clear it.
    void prepare();

    template <class T>
    T* allocate(size_t count) {
        static_assert(std::is_trivially_destructible_v<T> && alignof(T) <= 8);
        size_t size = (count * sizeof(T) + 7) & ~size_t{7};
        if (size > left_) [[unlikely]]
            return reinterpret_cast<T*>(from_new_block(size));
        left_ -= size;
        return reinterpret_cast<T*>(std::exchange(next_, next_ + size));
    }

    template <class T>
    T* filled(size_t count, const T& value) {
        T* items = allocate<T>(count);
        std::uninitialized_fill_n(items, count, value);
        return items;
    }

    template <class T>
    T* keep(const T& value) {
        return new (allocate<T>(1)) T(value);
    }

    template <class Range>
    auto keep_all(const Range& range) {
        using T = std::remove_cvref_t<decltype(*range.data())>;
        T* items = allocate<T>(range.size());
        std::uninitialized_copy_n(range.data(), range.size(), items);
        return View<T>(items, range.size());
    }

    const ByteSet* keep_set(const ByteSet& set) {
        return set.single() ? &ByteSet::only(set.lowest()) : keep(set);
    }

  private:
    struct Block {
        std::byte* start;
        size_t size;
    };

    std::byte* from_new_block(size_t size);
    std::byte* add_block(size_t size);
    size_t usual_block() const;

    std::shared_ptr<std::atomic<size_t>> total_;
    size_t ceiling_;
    std::atomic<size_t> bytes_{0};
    std::vector<Block> blocks_;
    std::byte* next_ = nullptr;
    size_t left_ = 0;
    std::byte* spare_ = nullptr;  // a huge page
};

// What all the tables of one epoch draw on.
struct Resources {
    Pool pool;
    Fuel fuel;
};

}  // namespace formcast
