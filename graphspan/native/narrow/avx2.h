/* What the AVX2 kernels share. In all of them, each lane of a vector belongs to one column, so a
   result's terms are added in the same order however many rows, columns and threads there are. */
#ifndef GRAPHSPAN_AVX2_H
#define GRAPHSPAN_AVX2_H

#include "narrow.h"

#include <immintrin.h>

#define UNROLLED _Pragma("GCC unroll 16")
/* Keeps a sum in the order written, which needs the fewest registers. */
#define IN_ORDER(sum) __asm__("" : "+x"(sum))

/* The address may lie outside its array. */
INLINE void prefetch(const void *base, int64_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)base + offset));
}

/* Where the data of `count` columns begins. The last column stands in for those past it. */
INLINE void point_at_columns(const struct job *job, const char *data, int64_t stride,
                             int64_t column, int count, const char **columns) {
    for (int i = 0; i < count; i++)
        columns[i] = data + least(column + i, job->columns - 1) * stride;
}

AVX2 INLINE __m128i load_bytes(const char *at) { return _mm_loadu_si128((const __m128i *)at); }

AVX2 INLINE __m256i broadcast_word(const void *at) {
    return _mm256_castps_si256(_mm256_broadcast_ss(at));
}

AVX2 INLINE __m256 load_floats(const char *at, enum element type) {
    if (type == FLOAT32) return _mm256_loadu_ps((const float *)at);
    if (type == FLOAT16) return _mm256_cvtph_ps(load_bytes(at));
    if (type == BFLOAT16)
        return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_bytes(at)), 16));
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)at)));
}

/* 16 bytes of each of 8 columns. `words[j]` gets each column's j-th 32 bits. */
AVX2 INLINE void load_words(const char *const *columns, int64_t offset, __m256i words[4]) {
    __m256i pairs[4];
    UNROLLED for (int i = 0; i < 4; i++) {
        __m256i low = _mm256_castsi128_si256(load_bytes(columns[i] + offset));
        pairs[i] = _mm256_inserti128_si256(low, load_bytes(columns[i + 4] + offset), 1);
    }
    __m256i a = _mm256_unpacklo_epi32(pairs[0], pairs[1]);
    __m256i b = _mm256_unpackhi_epi32(pairs[0], pairs[1]);
    __m256i c = _mm256_unpacklo_epi32(pairs[2], pairs[3]);
    __m256i d = _mm256_unpackhi_epi32(pairs[2], pairs[3]);
    words[0] = _mm256_unpacklo_epi64(a, c);
    words[1] = _mm256_unpackhi_epi64(a, c);
    words[2] = _mm256_unpacklo_epi64(b, d);
    words[3] = _mm256_unpackhi_epi64(b, d);
}

/* 8 floats of each of 8 columns, from `first` on. `values[j]` gets each column's j-th. */
AVX2 INLINE void load_across(const char *const *columns, enum element type, int64_t first,
                             __m256 values[8]) {
    __m256i words[8];
    load_words(columns, first * size_of(type), words);
    if (type == FLOAT32) {
        load_words(columns, first * 4 + 16, words + 4);
        UNROLLED for (int j = 0; j < 8; j++) values[j] = _mm256_castsi256_ps(words[j]);
    } else if (type == BFLOAT16) {
        UNROLLED for (int j = 0; j < 4; j++) {
            __m256i high = _mm256_and_si256(words[j], _mm256_set1_epi32(-65536));
            values[2 * j] = _mm256_castsi256_ps(_mm256_slli_epi32(words[j], 16));
            values[2 * j + 1] = _mm256_castsi256_ps(high);
        }
    } else {
        __m128i order = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
        UNROLLED for (int j = 0; j < 4; j++) {
            __m256i apart = _mm256_shuffle_epi8(words[j], _mm256_broadcastsi128_si256(order));
            apart = _mm256_permute4x64_epi64(apart, 0xd8);
            values[2 * j] = _mm256_cvtph_ps(_mm256_castsi256_si128(apart));
            values[2 * j + 1] = _mm256_cvtph_ps(_mm256_extracti128_si256(apart, 1));
        }
    }
}

/* The scales or the zero points of 8 columns, a few blocks at a time. */
struct table {
    __m256 values[8];
    const char *columns[8];
    int64_t type, blocks, first, end;
};

AVX2 INLINE void open_table(struct table *table, const struct job *job, struct operand operand,
                            int64_t blocks, int64_t column) {
    table->type = operand.type;
    table->blocks = blocks;
    table->end = 0;
    point_at_columns(job, *operand.data, blocks * size_of(operand.type), column, 8, table->columns);
}

AVX2 void fill_table(struct table *table, int64_t block);

/* Blocks must be asked for in ascending order. */
AVX2 INLINE __m256 look_up(struct table *table, int64_t block) {
    if (block >= table->end) fill_table(table, block);
    return table->values[block - table->first];
}

/* The first `count` lanes, which may be none or more than all. */
AVX2 INLINE void store_some(float *to, __m256 values, int64_t count) {
    if (count >= 8)
        _mm256_storeu_ps(to, values);
    else
        for (int64_t i = 0; i < count; i++) memcpy(to + i, (float *)&values + i, sizeof *to);
}

#endif
