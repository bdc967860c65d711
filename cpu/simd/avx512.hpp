// The operations of portable.hpp, in AVX-512 with VNNI.
#pragma once

constexpr int kLanes = 16;
constexpr int kTileRows = 6, kTileRowsInt8 = 6, kTileVectors = 4;

using Floats = __m512;
using Ints = __m512i;

inline Floats splat(float x) { return _mm512_set1_ps(x); }
inline Floats load(const float* from) { return _mm512_loadu_ps(from); }
inline void store(float* to, Floats x) { _mm512_storeu_ps(to, x); }
inline Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
inline Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
inline Floats min(Floats a, Floats b) { return _mm512_min_ps(a, b); }
inline float first_lane(Floats x) { return _mm512_cvtss_f32(x); }

inline Floats low_bits_as_exponent(Floats x) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(x), 23));
}

template <int Bit>
Floats exchange(Floats x) {
    if constexpr (Bit == 1) return _mm512_permute_ps(x, 0xb1);
    if constexpr (Bit == 2) return _mm512_permute_ps(x, 0x4e);
    return _mm512_shuffle_f32x4(x, x, Bit == 4 ? 0xb1 : 0x4e);
}

template <int Bit>
Floats blend(Floats a, Floats b) {
    constexpr __mmask16 lanes = Bit == 1 ? 0xaaaa : Bit == 2 ? 0xcccc : Bit == 4 ? 0xf0f0 : 0xff00;
    return _mm512_mask_blend_ps(lanes, a, b);
}

inline Floats load_float16(const void* from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(static_cast<const __m256i*>(from)));
}

inline void store_float16(void* to, Floats x) {
    _mm256_storeu_si256(static_cast<__m256i*>(to), _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

inline Floats load_bfloat16(const void* from) {
    Ints wide = _mm512_cvtepu16_epi32(_mm256_loadu_si256(static_cast<const __m256i*>(from)));
    return _mm512_castsi512_ps(_mm512_slli_epi32(wide, 16));
}

inline Floats first_of_pairs(const void* from) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_loadu_si512(from), 16));
}

inline Floats second_of_pairs(const void* from) {
    return _mm512_castsi512_ps(_mm512_loadu_si512(from) & _mm512_set1_epi32(-65536));
}

inline Ints splat_word(const void* from) { return _mm512_broadcastd_epi32(_mm_loadu_si32(from)); }
inline Ints load_weight_bytes(const void* from) { return _mm512_loadu_si512(from); }
inline Ints start_byte_sums(int32_t offset) { return _mm512_set1_epi32(offset); }
inline Floats to_floats(Ints x) { return _mm512_cvtepi32_ps(x); }

// In assembly, since with the intrinsic GCC copies each sum to another register and back.
inline Ints dot_bytes(Ints weights, Ints inputs, Ints sums) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(inputs));
    return sums;
}

#ifdef __AVX512BF16__
#define FORMCAST_MULTIPLIES_BFLOAT16

// Adds the two products of each lane's pairs of bfloat16 numbers.
inline Floats dot_pairs(Ints weights, Ints inputs, Floats sums) {
    return _mm512_dpbf16_ps(sums, (__m512bh)weights, (__m512bh)inputs);
}
#endif
