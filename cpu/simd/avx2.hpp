// The operations of portable.hpp, in AVX2 with FMA and F16C.
#pragma once

constexpr int kLanes = 8;
constexpr int kTileRows = 6, kTileRowsInt8 = 4, kTileVectors = 2;

using Floats = __m256;
using Ints = __m256i;

inline Floats splat(float x) { return _mm256_set1_ps(x); }
inline Floats load(const float* from) { return _mm256_loadu_ps(from); }
inline void store(float* to, Floats x) { _mm256_storeu_ps(to, x); }
inline Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
inline Floats min(Floats a, Floats b) { return _mm256_min_ps(a, b); }
inline float first_lane(Floats x) { return _mm256_cvtss_f32(x); }
inline Ints load_ints(const void* from) {
    return _mm256_loadu_si256(static_cast<const Ints*>(from));
}

// In assembly, since with the intrinsic GCC moves a tile's sums about, and runs out of registers.
inline Floats fma(Floats a, Floats b, Floats c) {
    asm("vfmadd231ps %2, %1, %0" : "+x"(c) : "x"(a), "x"(b));
    return c;
}

inline Floats low_bits_as_exponent(Floats x) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(x), 23));
}

template <int Bit>
Floats exchange(Floats x) {
    if constexpr (Bit == 4) return _mm256_permute2f128_ps(x, x, 1);
    return _mm256_permute_ps(x, Bit == 1 ? 0xb1 : 0x4e);
}

template <int Bit>
Floats blend(Floats a, Floats b) {
    return _mm256_blend_ps(a, b, Bit == 1 ? 0xaa : Bit == 2 ? 0xcc : 0xf0);
}

inline Floats load_float16(const void* from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(from)));
}

inline void store_float16(void* to, Floats x) {
    _mm_storeu_si128(static_cast<__m128i*>(to), _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

inline Floats load_bfloat16(const void* from) {
    Ints wide = _mm256_cvtepu16_epi32(_mm_loadu_si128(static_cast<const __m128i*>(from)));
    return _mm256_castsi256_ps(_mm256_slli_epi32(wide, 16));
}

inline Floats first_of_pairs(const void* from) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(load_ints(from), 16));
}

inline Floats second_of_pairs(const void* from) {
    return _mm256_castsi256_ps(load_ints(from) & _mm256_set1_epi32(-65536));
}

inline Ints splat_word(const void* from) { return _mm256_broadcastd_epi32(_mm_loadu_si32(from)); }
inline Floats to_floats(Ints x) { return _mm256_cvtepi32_ps(x); }

// AVX2 adds pairs of products in 16 bits, which shifted weights would overflow. So the shift is
// taken off, and the inputs are made unsigned by moving their signs to the weights.
inline Ints load_weight_bytes(const void* from) { return load_ints(from) ^ _mm256_set1_epi8(-128); }
inline Ints start_byte_sums(int32_t) { return _mm256_setzero_si256(); }

inline Ints dot_bytes(Ints weights, Ints inputs, Ints sums) {
    Ints pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(inputs), _mm256_sign_epi8(weights, inputs));
    return _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}
