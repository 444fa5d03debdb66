/* What the AVX2 kernels that multiply floats share. */
#ifndef GRAPHSPAN_AVX2_FLOATS_H
#define GRAPHSPAN_AVX2_FLOATS_H

#include "avx2.h"

/* Where all 16 registers are in use, a compiler left to itself moves sums through memory. */
#define ADD_PRODUCT(sum, a, b) \
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))

AVX2 INLINE __m256 broadcast_element(const char *data, enum element type, int64_t index) {
    if (type == FLOAT16) return _mm256_cvtph_ps(_mm_set1_epi16(((const int16_t *)data)[index]));
    return _mm256_set1_ps(type == FLOAT32 ? ((float *)data)[index] : element_at(data, type, index));
}

/* Transpose the halves of four vectors, each as a 4 x 4 matrix. */
AVX2 INLINE void transpose_halves(const __m256 *from, __m256 *to) {
    __m256 a = _mm256_unpacklo_ps(from[0], from[1]), b = _mm256_unpackhi_ps(from[0], from[1]);
    __m256 c = _mm256_unpacklo_ps(from[2], from[3]), d = _mm256_unpackhi_ps(from[2], from[3]);
    to[0] = _mm256_shuffle_ps(a, c, 0x44);
    to[1] = _mm256_shuffle_ps(a, c, 0xee);
    to[2] = _mm256_shuffle_ps(b, d, 0x44);
    to[3] = _mm256_shuffle_ps(b, d, 0xee);
}

/* Copy the tile's rows into its scratch as float32, in the order in which they will be read: `span`
   terms at a time, and within those so many rows `abreast`, which take turns with 8 terms each.
   The last row stands in for those past it. */
AVX2 INLINE void pack_rows(const struct tile *tile, int abreast, int64_t span) {
    const struct job *job = tile->job;
    enum element type = job->x.type;
    int64_t size = size_of(type), height = how_many(tile->rows, abreast) * abreast;
    for (int64_t row = 0; row < height; row++)
        for (int64_t first = 0; first < job->depth; first += span) {
            int64_t count = least(span, job->depth - first), turn = row % abreast;
            int64_t own = tile->row + least(row, tile->rows - 1);
            const char *from = *job->x.data + (own * job->depth + first) * size;
            __m256 *to = (__m256 *)tile->scratch + first / 8 * height;
            to += (row - turn) * how_many(count, 8) + turn;
            for (; count >= 8; count -= 8, from += 8 * size, to += abreast)
                *to = load_floats(from, type);
            char last[32] = {0};
            if (count) *to = load_floats(memcpy(last, from, count * size), type);
        }
}

/* Many rows share a panel: some terms of PANEL columns' weights, widened in the first cache. */
#define PANEL_VECTORS 3
#define PANEL (8 * PANEL_VECTORS)
#define PANEL_ROWS 4
typedef __m256 panel_row[PANEL_VECTORS];

/* A panel, and the terms of a tile's rows that go with it, as `pack_rows` lays those out. */
struct chain {
    const float *x;
    panel_row *panel, *totals;
    int64_t length; /* A multiple of 8. */
    bool is_first, is_last;
    /* For each set of rows, so many lines of the weights are fetched, from this byte on. */
    int64_t lines, ahead;
};

/* Add the products to the totals. The last chain stores those as the tile's results. */
AVX2 void add_chain(const struct tile *tile, int64_t column, struct chain *chain);

/* `count` of a column's transposed weights, and the padding of their last vector or block. */
AVX2 void widen_column(const struct job *job, int64_t column, int64_t first, int64_t count,
                       __m256 *to);
AVX2 void by_chains(const struct tile *tile);

#endif
