// One instruction set's kernels. The build compiles this file once for each, with its flags.
//
// All of it has internal linkage, and uses no template of the standard library. Otherwise the
// linker could hand a function that was compiled for AVX-512 to code that must run anywhere.
#include "kernels.hpp"

#include <cmath>
#include <cstring>
#ifdef __AVX2__
#include <immintrin.h>
#endif

// Under the sanitizers, unrolled loops take minutes to compile.
#if defined(__GNUC__) && !defined(FORMCAST_SANITIZE)
#define FORMCAST_INLINE inline __attribute__((always_inline))
#define FORMCAST_UNROLL _Pragma("GCC unroll 24")
#define FORMCAST_KEEP_LOOP _Pragma("GCC unroll 1")
#else
#define FORMCAST_INLINE inline
#define FORMCAST_UNROLL
#define FORMCAST_KEEP_LOOP
#endif
#define FORMCAST_EACH(index, count) FORMCAST_UNROLL for (int index = 0; index < (count); ++index)

namespace formcast::cpu {
namespace {

template <class T>
T read(const void* from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

inline uint32_t bits_of(float x) { return read<uint32_t>(&x); }
inline float float_of(uint32_t bits) { return read<float>(&bits); }

// Starts to bring a cache line from memory. In assembly, since GCC drops a loop of the intrinsic.
inline void prefetch([[maybe_unused]] const void* address) {
#ifndef FORMCAST_PORTABLE
    asm volatile("prefetcht1 %a0" : : "p"(address));
#endif
}

#if defined(FORMCAST_AVX512) || defined(FORMCAST_AVX512_BF16)
#include "simd/avx512.hpp"
#elif defined(FORMCAST_AVX2)
#include "simd/avx2.hpp"
#else
#include "simd/portable.hpp"
#endif

// Each of these builds on those before it.
#include "kernels/math.hpp"
//
#include "kernels/rows.hpp"
//
#include "kernels/products.hpp"
//
#include "kernels/attention.hpp"

#ifdef FORMCAST_MULTIPLIES_BFLOAT16
constexpr bool kMultipliesBFloat16 = true;
#else
constexpr bool kMultipliesBFloat16 = false;
#endif

}  // namespace

extern const Kernels FORMCAST_KERNELS{
    kMultipliesBFloat16, multiply, attend, encode, decode, rms_norm, gate};

}  // namespace formcast::cpu
