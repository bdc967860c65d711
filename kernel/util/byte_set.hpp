// A set of bytes.
#pragma once

#include <array>
#include <bit>

#include "util/base.hpp"

namespace formcast {

struct ByteSet {
    std::array<uint64_t, 4> words{};

    static constexpr ByteSet all() { return ~ByteSet{}; }

    static constexpr ByteSet range(unsigned low, unsigned high) {
        ByteSet set;
        for (unsigned i = low >> 6; i <= high >> 6; ++i) set.words[i] = ~uint64_t{0};
        set.words[low >> 6] &= ~uint64_t{0} << (low & 63);
        set.words[high >> 6] &= ~uint64_t{0} >> (63 - (high & 63));
        return set;
    }

    // A set that lives for ever, so that tables can point to it.
    static const ByteSet& only(unsigned byte);

    constexpr bool has(unsigned byte) const { return words[byte >> 6] >> (byte & 63) & 1; }
    constexpr void add(unsigned byte) { words[byte >> 6] |= uint64_t{1} << (byte & 63); }
    constexpr void remove(unsigned byte) { words[byte >> 6] &= ~(uint64_t{1} << (byte & 63)); }
    constexpr bool empty() const { return !(words[0] | words[1] | words[2] | words[3]); }
    constexpr bool meets(const ByteSet& other) const { return !(*this & other).empty(); }

    constexpr int count() const {
        int count = 0;
        for (uint64_t word : words) count += std::popcount(word);
        return count;
    }

    // The set must not be empty.
    constexpr uint8_t lowest() const {
        unsigned i = 0;
        while (!words[i]) ++i;
        return static_cast<uint8_t>(i * 64 + std::countr_zero(words[i]));
    }

    constexpr bool single() const {
        int used = !!words[0] + !!words[1] + !!words[2] + !!words[3];
        uint64_t word = words[0] | words[1] | words[2] | words[3];
        return used == 1 && !(word & (word - 1));
    }

    template <class Visit>
    void each(Visit visit) const {
        for (unsigned i = 0; i < 4; ++i) {
            for (uint64_t word = words[i]; word; word &= word - 1) {
                visit(static_cast<uint8_t>(i * 64 + std::countr_zero(word)));
            }
        }
    }

    uint64_t hash() const { return hash_of(words[0], words[1], words[2], words[3]); }

    constexpr ByteSet operator~() const { return {{~words[0], ~words[1], ~words[2], ~words[3]}}; }

    constexpr ByteSet& operator&=(const ByteSet& other) {
        for (unsigned i = 0; i < 4; ++i) words[i] &= other.words[i];
        return *this;
    }

    constexpr ByteSet& operator|=(const ByteSet& other) {
        for (unsigned i = 0; i < 4; ++i) words[i] |= other.words[i];
        return *this;
    }

    friend constexpr ByteSet operator&(ByteSet a, const ByteSet& b) { return a &= b; }
    friend constexpr ByteSet operator|(ByteSet a, const ByteSet& b) { return a |= b; }
    friend constexpr bool operator==(const ByteSet&, const ByteSet&) = default;
};

inline constexpr std::array<ByteSet, 256> kSingleBytes = [] {
    std::array<ByteSet, 256> sets{};
    for (unsigned byte = 0; byte < 256; ++byte) sets[byte].add(byte);
    return sets;
}();

inline const ByteSet& ByteSet::only(unsigned byte) { return kSingleBytes[byte]; }

// A cached transition, in a list that only ever grows at its head.
struct Edge {
    const ByteSet* on;
    const Edge* next;
    Id target;
};

inline const Edge* find_edge(const Edge* edge, uint8_t byte) {
    while (edge && !edge->on->has(byte)) edge = edge->next;
    return edge;
}

}  // namespace formcast
