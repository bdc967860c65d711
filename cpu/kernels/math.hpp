// Reductions, exp and transposition, written once in the vector operations of simd/.
#pragma once

// Adding this to a float of moderate size leaves the nearest integer in its low bits.
constexpr float kRounder = 0x1.8p23f;

inline Size smaller(Size a, Size b) { return a < b ? a : b; }

// Puts in every lane what `combine` makes of all the lanes.
template <int Bit = kLanes / 2, class Combine>
Floats across_lanes(Floats x, Combine combine) {
    x = combine(x, exchange<Bit>(x));
    if constexpr (Bit > 1) return across_lanes<Bit / 2>(x, combine);
    return x;
}

inline Floats greatest_lane(Floats x) {
    return across_lanes(x, [](Floats a, Floats b) { return max(a, b); });
}

inline Floats sum_of_lanes(Floats x) {
    return across_lanes(x, [](Floats a, Floats b) { return a + b; });
}

// exp(x) = 2^n exp(r), with a series for the small r. It is exactly 1 at 0, and 0 from -88 down.
inline Floats exp(Floats x) {
    x = min(splat(88), max(splat(-88), x));
    Floats biased = fma(x, splat(1.44269504f), splat(kRounder + 127));
    Floats n = biased - splat(kRounder + 127);
    Floats r = fma(n, splat(2.12194440e-4f), fma(n, splat(-0.693359375f), x));
    Floats series = fma(r, splat(1.0f / 720), splat(1.0f / 120));
    series = fma(fma(series, r, splat(1.0f / 24)), r, splat(1.0f / 6));
    series = fma(fma(fma(series, r, splat(0.5f)), r, splat(1)), r, splat(1));
    return series * low_bits_as_exponent(biased);
}

inline Floats tanh(Floats x) { return splat(1) - splat(2) / (exp(x + x) + splat(1)); }

// Transposes a square of vectors, by swapping ever smaller squares across the diagonal.
template <int Bit = kLanes / 2>
FORMCAST_INLINE void transpose(Floats (&rows)[kLanes]) {
    FORMCAST_UNROLL
    for (int i = 0; i < kLanes; ++i) {
        if (i & Bit) continue;
        Floats upper = rows[i], lower = rows[i | Bit];
        rows[i] = blend<Bit>(upper, exchange<Bit>(lower));
        rows[i | Bit] = blend<Bit>(exchange<Bit>(upper), lower);
    }
    if constexpr (Bit > 1) transpose<Bit / 2>(rows);
}

template <int N>
struct Constant {
    static constexpr int value = N;
};

// Calls `function` with `count`, from 1 to `Most`, as a constant, so that its loops unroll.
template <int Most, class Function>
FORMCAST_INLINE void with_constant(Size count, Function function) {
    if (count >= Most) function(Constant<Most>{});
    else if constexpr (Most > 1) with_constant<Most - 1>(count, function);
}
