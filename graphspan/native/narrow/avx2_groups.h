/* What the AVX2 kernels for rounded rows share. Each lane belongs to one column, and takes that
   column's groups in turn, so a result does not depend on how many rows there are. */
#ifndef GRAPHSPAN_AVX2_GROUPS_H
#define GRAPHSPAN_AVX2_GROUPS_H

#include "avx2.h"

/* 16 bytes of each of 8 columns. `words[j]` gets each column's j-th 32 bits. */
AVX2 INLINE void load_words(const char *const *columns, int64_t offset, __m256i words[4]) {
    __m256i pairs[4];
    UNROLLED for (int i = 0; i < 4; i++)
        pairs[i] = load_halves(columns[i] + offset, columns[i + 4] + offset);
    __m256i a = _mm256_unpacklo_epi32(pairs[0], pairs[1]);
    __m256i b = _mm256_unpackhi_epi32(pairs[0], pairs[1]);
    __m256i c = _mm256_unpacklo_epi32(pairs[2], pairs[3]);
    __m256i d = _mm256_unpackhi_epi32(pairs[2], pairs[3]);
    words[0] = _mm256_unpacklo_epi64(a, c);
    words[1] = _mm256_unpackhi_epi64(a, c);
    words[2] = _mm256_unpacklo_epi64(b, d);
    words[3] = _mm256_unpackhi_epi64(b, d);
}

/* One group of 8 columns: as bytes for 4-bit codes, and as int16 for 8-bit ones. */
AVX2 INLINE void unpack(const char *const *columns, int64_t group, enum element type,
                        __m256i codes[16]) {
    __m256i words[4], mask = type == UINT4 ? _mm256_set1_epi8(15) : _mm256_set1_epi16(255);
    int halves = type == UINT4 ? 1 : 2;
    UNROLLED for (int half = 0; half < halves; half++) {
        load_words(columns, 16 * (group * halves + half), words);
        UNROLLED for (int j = 0; j < 4; j++) {
            __m256i odd = _mm256_srli_epi16(words[j], type == UINT4 ? 4 : 8);
            codes[8 * half + 2 * j] = _mm256_and_si256(words[j], mask);
            codes[8 * half + 2 * j + 1] = type == UINT4 ? _mm256_and_si256(odd, mask) : odd;
        }
    }
}

AVX2 INLINE __m256 add_group(__m256 total, __m256i dot, __m256 scale, const struct group *x) {
    return _mm256_fmadd_ps(_mm256_cvtepi32_ps(dot), scale * x->scale, total);
}

/* The first group of each of the tile's rows, then the second of each, and so on. */
AVX2 void round_rows(const struct tile *tile, struct group *x);
/* The scales or the zero points of 8 columns: a vector for each group. */
AVX2 void load_table(const struct job *job, struct operand operand, const int64_t *columns,
                     __m256 *table);
/* Store the totals of 8 columns, which are for the default zero point. */
AVX2 void finish_columns(const struct tile *tile, const struct group *x, const int64_t *columns,
                         const __m256 *scales, __m256 *totals);
AVX2 void by_unpacked_panels(const struct tile *tile, struct group *x);

/* The scratch begins with this many tables, and the last is for `finish_columns`. */
#define TABLES 5

#endif
