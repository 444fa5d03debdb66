/* What the AVX2 kernels share. */
#ifndef GRAPHSPAN_AVX2_H
#define GRAPHSPAN_AVX2_H

#include "narrow.h"

#include <immintrin.h>

#define UNROLLED _Pragma("GCC unroll 16")
/* Keeps a sum in the order written, which needs the fewest registers. */
#define IN_ORDER(sum) __asm__("" : "+x"(sum))

/* The same address, but the compiler reads from it again and keeps nothing in registers. */
INLINE const void *reread(const void *address) {
    __asm__ volatile("" : "+r"(address));
    return address;
}

AVX2 INLINE __m128i load_bytes(const char *at) { return _mm_loadu_si128((const __m128i *)at); }

AVX2 INLINE __m256i load_halves(const char *low, const char *high) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(load_bytes(low)), load_bytes(high), 1);
}

AVX2 INLINE __m256i broadcast_word(const void *at) {
    return _mm256_castps_si256(_mm256_broadcast_ss(at));
}

/* The sum of each two int16, as an int32. */
AVX2 INLINE __m256i widened_pairs(__m256i values) {
    return _mm256_madd_epi16(values, _mm256_set1_epi16(1));
}

AVX2 INLINE int32_t sum_lanes(__m256i values) {
    __m128i sums = _mm256_castsi256_si128(values);
    sums = _mm_add_epi32(sums, _mm256_extracti128_si256(values, 1));
    sums = _mm_add_epi32(sums, _mm_shuffle_epi32(sums, 0x4e));
    return _mm_cvtsi128_si32(_mm_add_epi32(sums, _mm_shuffle_epi32(sums, 0xb1)));
}

AVX2 INLINE __m256 load_floats(const char *at, enum element type) {
    if (type == FLOAT32) return _mm256_loadu_ps((const float *)at);
    if (type == FLOAT16) return _mm256_cvtph_ps(load_bytes(at));
    if (type == BFLOAT16)
        return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_bytes(at)), 16));
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)at)));
}

AVX2 INLINE void store_floats(char *at, enum element type, __m256 values) {
    if (type == FLOAT32) {
        _mm256_storeu_ps((float *)at, values);
    } else if (type == FLOAT16) {
        _mm_storeu_si128((__m128i *)at, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
    } else {
        __v8su bits = (__v8su)values, is_nan = (__v8su)(values != values);
        __v8su rounded = (bits + 0x7fff + (bits >> 16 & 1)) & ~is_nan;
        __m256i halves = (__m256i)((rounded | (((bits & 0x80000000) | 0x7fc00000) & is_nan)) >> 16);
        __m128i high = _mm256_extracti128_si256(halves, 1);
        _mm_storeu_si128((__m128i *)at, _mm_packus_epi32(_mm256_castsi256_si128(halves), high));
    }
}

#endif
