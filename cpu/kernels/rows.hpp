// The steps between products, for one token at a time: conversions, the norm and the gate.
//
// A few of a model's activations are a hundred times the rest, and rounding a block to 8 bits by
// its largest would wipe out the others. So a block is first rotated by a Hadamard transform, which
// spreads each number evenly over all 64. With four numbers, it would do this:
//
//     100  1  -2  1   becomes   50  48  51  51
//
// The weights are rotated alike, and a rotation of both sides leaves their dot product as it was.
#pragma once

constexpr int kBlockVectors = kBlock / kLanes;

template <int Bit = kLanes / 2>
Floats butterflies(Floats x) {
    x = fma(x, blend<Bit>(splat(1), splat(-1)), exchange<Bit>(x));
    if constexpr (Bit > 1) return butterflies<Bit / 2>(x);
    return x;
}

// The Hadamard transform, scaled to be its own inverse.
FORMCAST_INLINE void rotate(const float* from, Floats (&block)[kBlockVectors]) {
    static_assert(kBlock == 8 * 8);
    FORMCAST_UNROLL
    for (int i = 0; i < kBlockVectors; ++i) {
        block[i] = butterflies(load(from + i * kLanes) * splat(1.0f / 8));
    }
    FORMCAST_UNROLL
    for (int bit = 1; bit < kBlockVectors; bit *= 2) {
        FORMCAST_UNROLL
        for (int i = 0; i < kBlockVectors; ++i) {
            if (i & bit) continue;
            Floats a = block[i], b = block[i | bit];
            block[i] = a + b;
            block[i | bit] = a - b;
        }
    }
}

inline void quantize(const float* from, InputBlock& to) {
    Floats block[kBlockVectors], largest = splat(1e-30f), sum = splat(0);
    rotate(from, block);
    for (Floats x : block) largest = max(largest, max(x, splat(0) - x));
    largest = greatest_lane(largest);
    Floats factor = splat(127) / largest;
    float rounded[kBlock];
    for (int i = 0; i < kBlockVectors; ++i) {
        Floats x = fma(block[i], factor, splat(kRounder));
        store(rounded + i * kLanes, x);
        sum = sum + (x - splat(kRounder));
    }
    for (int i = 0; i < kBlock; ++i) to.values[i] = static_cast<int8_t>(bits_of(rounded[i]));
    to.scale = first_lane(largest) / 127;
    to.offset = -128 * static_cast<int16_t>(bits_of(first_lane(sum_of_lanes(sum)) + kRounder));
}

inline void dequantize(const InputBlock& from, float* to) {
    for (int i = 0; i < kBlock; ++i) to[i] = from.values[i] * from.scale;
    Floats block[kBlockVectors];
    rotate(to, block);
    for (int i = 0; i < kBlockVectors; ++i) store(to + i * kLanes, block[i]);
}

inline uint16_t to_bfloat16(float x) {
    uint32_t bits = bits_of(x), nearest_even = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return static_cast<uint16_t>(x == x ? nearest_even : 0x7fc0);
}

// A vector of floats from `from`. If fewer than that are `left`, the other lanes are 0.
FORMCAST_INLINE Floats load_as(Format format, const std::byte* from, Size left) {
    float last[kLanes];
    if (left < kLanes) {
        store(last, splat(0));
        std::memcpy(last, from, bytes_of(left, format));
        from = reinterpret_cast<const std::byte*>(last);
    }
    if (format == Format::bfloat16) return load_bfloat16(from);
    return format == Format::float16 ? load_float16(from)
                                     : load(reinterpret_cast<const float*>(from));
}

inline Floats load_some(const float* from, Size left) {
    return load_as(Format::float32, reinterpret_cast<const std::byte*>(from), left);
}

void encode(const float* from, Size count, Format format, std::byte* to) {
    if (format == Format::int8) {
        auto* blocks = reinterpret_cast<InputBlock*>(to);
        for (Size i = 0; i < count; i += kBlock) quantize(from + i, *blocks++);
    } else if (format == Format::bfloat16) {
        auto* halves = reinterpret_cast<uint16_t*>(to);
        for (Size i = 0; i < count; ++i) halves[i] = to_bfloat16(from[i]);
    } else if (format == Format::float16) {
        for (Size i = 0; i < count; i += kLanes) {
            uint16_t halves[kLanes];
            store_float16(halves, load_some(from + i, count - i));
            std::memcpy(to + 2 * i, halves, 2 * smaller(kLanes, count - i));
        }
    } else {
        std::memcpy(to, from, 4 * count);
    }
}

void decode(const std::byte* from, Size count, Format format, float* to) {
    if (format == Format::int8) {
        auto* blocks = reinterpret_cast<const InputBlock*>(from);
        for (Size i = 0; i < count; i += kBlock) dequantize(*blocks++, to + i);
        return;
    }
    for (Size i = 0; i < count; i += kLanes) {
        Floats x = load_as(format, from + bytes_of(i, format), count - i);
        if (count - i >= kLanes) store(to + i, x);
        else std::memcpy(to + i, &x, 4 * (count - i));
    }
}

void rms_norm(const float* from, Size count, const float* weight, float epsilon, float* to) {
    Floats squares = splat(0);
    for (Size i = 0; i < count; i += kLanes) {
        Floats x = load_some(from + i, count - i);
        squares = fma(x, x, squares);
    }
    float mean = first_lane(sum_of_lanes(squares)) / static_cast<float>(count);
    float factor = 1 / sqrtf(mean + epsilon);
    for (Size i = 0; i < count; ++i) to[i] = from[i] * factor * weight[i];
}

void gate(const float* gates, const float* up, Size count, float* to) {
    for (Size i = 0; i < count; i += kLanes) {
        Floats x = load(gates + i);
        store(to + i, x / (splat(1) + exp(splat(0) - x)) * load(up + i));
    }
}
