// Vectors in plain C++, for any processor. This file also says what each operation means.
#pragma once

constexpr int kLanes = 8;
// A product keeps the sums of a tile in registers: so many rows by so many vectors of outputs.
constexpr int kTileRows = 4, kTileRowsInt8 = 4, kTileVectors = 2;

struct Floats {
    float lanes[kLanes];
};

// Each lane is one sum, or four bytes.
struct Ints {
    int32_t lanes[kLanes];
};

template <class Function>
Floats each_lane(Function function) {
    Floats result;
    for (int i = 0; i < kLanes; ++i) result.lanes[i] = function(i);
    return result;
}

#define FORMCAST_LANEWISE(name, expression)              \
    inline Floats name(Floats left, Floats right) {      \
        return each_lane([&](int i) {                    \
            float a = left.lanes[i], b = right.lanes[i]; \
            return expression;                           \
        });                                              \
    }
FORMCAST_LANEWISE(operator+, a + b)
FORMCAST_LANEWISE(operator-, a - b)
FORMCAST_LANEWISE(operator*, (a * b))
FORMCAST_LANEWISE(operator/, a / b)
// As on x86, these give their second argument if either is NaN.
FORMCAST_LANEWISE(max, a > b ? a : b)
FORMCAST_LANEWISE(min, a < b ? a : b)
#undef FORMCAST_LANEWISE

inline Floats splat(float x) {
    return each_lane([&](int) { return x; });
}
inline Floats load(const float* from) { return read<Floats>(from); }
inline void store(float* to, Floats x) { std::memcpy(to, &x, sizeof x); }
inline Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }
inline float first_lane(Floats x) { return x.lanes[0]; }

inline Floats low_bits_as_exponent(Floats x) {
    return each_lane([&](int i) { return float_of(bits_of(x.lanes[i]) << 23); });
}

// Swaps the lanes whose numbers differ in `Bit`.
template <int Bit>
Floats exchange(Floats x) {
    return each_lane([&](int i) { return x.lanes[i ^ Bit]; });
}

// Takes from `b` the lanes whose numbers have `Bit`, and the others from `a`.
template <int Bit>
Floats blend(Floats a, Floats b) {
    return each_lane([&](int i) { return i & Bit ? b.lanes[i] : a.lanes[i]; });
}

inline uint32_t half_at(const void* from, int index) {
    return read<uint16_t>(static_cast<const std::byte*>(from) + 2 * index);
}

inline Floats load_float16(const void* from) {
    return each_lane([&](int i) {
        uint32_t half = half_at(from, i), rest = (half & 0x7fff) << 13;
        uint32_t size = rest >= 0x0f800000 ? rest | 0x7f800000 : bits_of(float_of(rest) * 0x1p112f);
        return float_of((half & 0x8000) << 16 | size);
    });
}

inline void store_float16(void* to, Floats x) {
    for (int i = 0; i < kLanes; ++i) {
        uint32_t bits = bits_of(x.lanes[i]), size = bits & 0x7fffffff, half;
        if (size >= 0x47800000) half = size > 0x7f800000 ? 0x7e00 : 0x7c00;  // NaN, or too large.
        else if (size < 0x38800000) half = bits_of(float_of(size) + 0.5f) & 0x7ff;  // Subnormal.
        else half = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
        auto result = static_cast<uint16_t>((bits >> 16 & 0x8000) | half);
        std::memcpy(static_cast<std::byte*>(to) + 2 * i, &result, 2);
    }
}

inline Floats load_bfloat16(const void* from) {
    return each_lane([&](int i) { return float_of(half_at(from, i) << 16); });
}

// These two read a pair of bfloat16 numbers for each lane.
inline Floats first_of_pairs(const void* from) {
    return each_lane([&](int i) { return float_of(half_at(from, 2 * i) << 16); });
}

inline Floats second_of_pairs(const void* from) {
    return each_lane([&](int i) { return float_of(half_at(from, 2 * i + 1) << 16); });
}

inline Ints start_byte_sums(int32_t offset) {
    Ints result;
    for (int32_t& lane : result.lanes) lane = offset;
    return result;
}

// The same four bytes in every lane.
inline Ints splat_word(const void* from) { return start_byte_sums(read<int32_t>(from)); }
inline Ints load_weight_bytes(const void* from) { return read<Ints>(from); }

inline Floats to_floats(Ints x) {
    return each_lane([&](int i) { return static_cast<float>(x.lanes[i]); });
}

// Adds the four products of each lane's unsigned weights and signed inputs.
inline Ints dot_bytes(Ints weights, Ints inputs, Ints sums) {
    for (int shift = 0; shift < 32; shift += 8) {
        auto input = static_cast<int8_t>(inputs.lanes[0] >> shift);
        for (int i = 0; i < kLanes; ++i) sums.lanes[i] += (weights.lanes[i] >> shift & 255) * input;
    }
    return sums;
}
