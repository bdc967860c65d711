// The containers that hash-consing needs. All live in a Pool.
#pragma once

#include "util/pool.hpp"

namespace formcast {

// Items by index. They never move, so one that has been published can be read with no lock.
template <class T>
class Arena {
  public:
    explicit Arena(Pool& pool) : pool_(pool), chunks_(new T*[kChunks]) {}

    T& operator[](Id id) { return chunks_[id >> kShift][id & kMask]; }
    const T& operator[](Id id) const { return chunks_[id >> kShift][id & kMask]; }
    Id size() const { return size_; }

    template <class... Arguments>
    Id add(Arguments&&... arguments) {
        if ((size_ & kMask) == 0) {
            if (size_ >> kShift == kChunks) throw Error(Error::Limit, "the tables are full");
            chunks_[size_ >> kShift] = pool_.allocate<T>(kMask + 1);
        }
        new (&(*this)[size_]) T{std::forward<Arguments>(arguments)...};
        return size_++;
    }

  private:
    static constexpr unsigned kShift = 9;
    static constexpr Id kMask = (1 << kShift) - 1;
    static constexpr size_t kChunks = 1 << 16;

    Pool& pool_;
    std::unique_ptr<T*[]> chunks_;
    Id size_ = 0;
};

// Finds an arena's items by content. The caller hashes and compares them.
class Table {
  public:
    template <class Equal>
    Id find(uint64_t hash, Equal equal) const {
        if (!slots_) return kNone;
        for (uint32_t i = low_of(hash);; ++i) {
            const Slot& slot = slots_[i & mask_];
            if (slot.id == kNone || (slot.hash == low_of(hash) && equal(slot.id))) return slot.id;
        }
    }

    Id insert(uint64_t hash, Id id, Pool& pool) {
        if (count_ * 2 >= mask_) grow(pool);
        place({low_of(hash), id});
        ++count_;
        return id;
    }

  private:
    struct Slot {
        uint32_t hash;
        Id id;
    };

    void place(Slot slot) {
        uint32_t i = slot.hash;
        while (slots_[i & mask_].id != kNone) ++i;
        slots_[i & mask_] = slot;
    }

    void grow(Pool& pool) {
        View<Slot> old(slots_, slots_ ? mask_ + 1 : 0);
        // Most tables stay small, and for those the moving costs more than the room.
        size_t size = std::max<size_t>(old.size() * (old.size() < 2048 ? 4 : 2), 32);
        slots_ = pool.filled(size, Slot{0, kNone});
        mask_ = static_cast<uint32_t>(size - 1);
        for (Slot slot : old) {
            if (slot.id != kNone) place(slot);
        }
    }

    Slot* slots_ = nullptr;
    uint32_t mask_ = 0;
    uint32_t count_ = 0;
};

// A large Table, in shards that grow one at a time, so that no step pays for moving all of it.
class Index {
  public:
    explicit Index(Pool& pool) : pool_(pool) {}

    template <class Equal>
    Id find(uint64_t hash, Equal equal) const {
        return shards_[hash >> kShift].find(hash, equal);
    }

    Id insert(uint64_t hash, Id id) { return shards_[hash >> kShift].insert(hash, id, pool_); }

  private:
    static constexpr unsigned kShift = 57;

    Pool& pool_;
    std::array<Table, size_t{1} << (64 - kShift)> shards_{};
};

// A cache from 64-bit keys to values, which never move.
template <class Value>
class Memo {
  public:
    explicit Memo(Pool& pool) : entries_(pool), index_(pool) {}

    const Value* find(uint64_t key) const {
        Id id = index_.find(hash_of(key), [&](Id other) { return entries_[other].key == key; });
        return id == kNone ? nullptr : &entries_[id].value;
    }

    const Value& insert(uint64_t key, const Value& value) {
        return entries_[index_.insert(hash_of(key), entries_.add(key, value))].value;
    }

    // Nothing is stored if `compute` throws.
    template <class Compute>
    const Value& get(uint64_t key, Compute compute) {
        const Value* known = find(key);
        return known ? *known : insert(key, compute());
    }

  private:
    struct Entry {
        uint64_t key;
        Value value;
    };

    Arena<Entry> entries_;
    Index index_;
};

// Lists of numbers, interned: equal lists have equal ids. List 0 is the empty one.
class Lists {
  public:
    explicit Lists(Resources& resources)
        : resources_(resources), lists_(resources.pool), index_(resources.pool) {
        intern({});
    }

    View<uint32_t> operator[](Id id) const { return lists_[id]; }

    Id intern(View<uint32_t> list) {
        resources_.fuel.spend(1 + list.size() / 16);
        uint64_t hash = hash_words(list);
        Id id =
            index_.find(hash, [&](Id other) { return std::ranges::equal(lists_[other], list); });
        return id != kNone ? id : index_.insert(hash, lists_.add(resources_.pool.keep_all(list)));
    }

  private:
    Resources& resources_;
    Arena<View<uint32_t>> lists_;
    Index index_;
};

}  // namespace formcast
