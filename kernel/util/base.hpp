// Indices, lengths, errors and fuel: what every other header needs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>

namespace formcast {

using Id = uint32_t;  // an index into an arena
inline constexpr Id kNone = 0xFFFFFFFF;

using TokenId = uint32_t;
using Word = uint32_t;  // 32 tokens of a mask

// What the parser reads: a byte, or kSpecial plus the id of a special token.
using Symbol = uint32_t;
inline constexpr Symbol kSpecial = 256;

// A number of symbols or tokens. Sums stop at kLong, which no real text reaches.
using Length = uint32_t;
inline constexpr Length kLong = 0x7FFFFFFF;
inline constexpr Length kUnknown = 0xFFFFFFFE;
inline constexpr Length kNever = 0xFFFFFFFF;        // there is no way to finish
inline constexpr uint32_t kUnbounded = 0xFFFFFFFF;  // a count with no upper limit

constexpr Length plus(Length a, Length b) {
    if (a == kNever || b == kNever) return kNever;
    return static_cast<Length>(std::min<uint64_t>(uint64_t{a} + b, kLong));
}

constexpr Length times(Length length, uint32_t count) {
    if (count == 0) return 0;
    if (length == kNever) return kNever;
    return static_cast<Length>(std::min<uint64_t>(uint64_t{length} * count, kLong));
}

template <class T>
using View = std::span<const T>;

// Raised in Python as the class of `formcast.errors` that `kind` names.
struct Error : std::runtime_error {
    enum Kind { Grammar, Limit, Budget, Rejected, Option };
    Error(Kind kind, const std::string& message) : std::runtime_error(message), kind(kind) {}
    Kind kind;
};

// Bounds the work of one call. A unit is roughly one table lookup.
class Fuel {
  public:
    static constexpr int64_t kNoRation = INT64_MAX;

    explicit Fuel(int64_t tank) : tank_(tank), fill_(tank), left_(tank) {}

    // Fills the tank with no more than `units`, this time and at each `refill`.
    void ration(int64_t units) { left_ = fill_ = std::min(units, tank_); }
    void refill() { left_ = fill_; }
    bool is_dry() const { return left_ < 0; }

    void spend(size_t units = 1) {
        left_ -= static_cast<int64_t>(units);
        if (left_ < 0) [[unlikely]]
            run_dry();
    }

  private:
    [[noreturn]] static void run_dry() {
        throw Error(Error::Limit,
                    "the grammar needs more work for one step than limits.FUEL allows: simplify "
                    "patterns that must hold together, large nested counts, or ambiguous rules");
    }

    int64_t tank_;
    int64_t fill_;
    int64_t left_;
};

constexpr uint64_t pair_key(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }
constexpr uint32_t high_of(uint64_t key) { return static_cast<uint32_t>(key >> 32); }
constexpr uint32_t low_of(uint64_t key) { return static_cast<uint32_t>(key); }

constexpr uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9E3779B97F4A7C15;
    return hash ^ hash >> 32;
}

template <class... Values>
constexpr uint64_t hash_of(Values... values) {
    uint64_t hash = 0x243F6A8885A308D3;
    ((hash = mix(hash, static_cast<uint64_t>(values))), ...);
    return hash;
}

inline uint64_t hash_words(View<uint32_t> words) {
    uint64_t hash = hash_of(words.size());
    size_t i = 0;
    for (; i + 1 < words.size(); i += 2) hash = mix(hash, pair_key(words[i], words[i + 1]));
    return i < words.size() ? mix(hash, words[i]) : hash;
}

}  // namespace formcast
