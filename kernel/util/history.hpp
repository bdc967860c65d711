// A stack that is copied in constant time, however tall it is.
//
// The top few items are the stack's own. Those below lie in full blocks, which never change and
// which copies share. With blocks of two, a copy of [a b c] that then takes d and e is:
//
//   original   (a b) <- c
//   copy       (a b) <- (c d) <- e       one block (a b) serves both
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "util/base.hpp"

namespace formcast {

// It is never empty.
template <class T>
class History {
  public:
    explicit History(const T& first) : top_{first} {}

    size_t size() const { return size_; }
    T& back() { return top_[(size_ - 1) % kBlock]; }
    const T& back() const { return top_[(size_ - 1) % kBlock]; }

    // Takes time in proportion to the distance from the top.
    const T& operator[](size_t index) const {
        const Items* items = &top_;
        const Block* below = below_.get();
        for (size_t hops = (size_ - 1) / kBlock - index / kBlock; hops > 0; --hops) {
            items = &below->items;
            below = below->below.get();
        }
        return (*items)[index % kBlock];
    }

    void push(const T& item) {
        if (size_ % kBlock == 0) below_ = std::make_shared<const Block>(top_, below_);
        top_[size_++ % kBlock] = item;
    }

    // `count` is less than `size()`.
    void pop(size_t count) {
        for (size_t hops = (size_ - 1) / kBlock - (size_ - count - 1) / kBlock; hops > 0; --hops) {
            top_ = below_->items;
            below_ = below_->below;
        }
        size_ -= count;
    }

    // From the bottom up.
    std::vector<T> items() const {
        std::vector<T> all(size_);
        size_t start = (size_ - 1) / kBlock * kBlock;
        std::copy_n(top_.begin(), size_ - start, &all[start]);
        for (const Block* block = below_.get(); block; block = block->below.get()) {
            std::ranges::copy(block->items, &all[start -= kBlock]);
        }
        return all;
    }

  private:
    static constexpr size_t kBlock = 32;
    using Items = std::array<T, kBlock>;

    struct Block {
        Block(const Items& items, std::shared_ptr<const Block> below)
            : items(items), below(std::move(below)) {}

        // Holding the block after next while each is freed keeps a long chain off the call stack.
        ~Block() {
            while (below.use_count() == 1) below = std::shared_ptr(below->below);
        }

        Items items;
        std::shared_ptr<const Block> below;
    };

    Items top_;
    std::shared_ptr<const Block> below_;
    size_t size_ = 1;
};

}  // namespace formcast
