/* float32 rows times transposed weights, with AVX2.

   A result's terms are added in one order, however many rows there are. Within each SPAN, every
   eighth term goes to the same chain, and the eight chains are added to the total in turn. Few rows
   keep those chains in the lanes of a vector. Many rows multiply a panel for each chain. */
#include "narrow.h"

#ifdef AVX2
#include "avx2_floats.h"

#define DOT_ROWS 3
#define COLUMNS 4
/* Up to this many rows widen 16-bit weights for themselves, and up to the next share a copy. */
#define STORED_ROWS 18
#define DOTTED_ROWS 48

AVX2 INLINE void add_chains(const __m256 sums[COLUMNS], __m128 *total) {
    __m256 chains[4];
    transpose_halves(sums, chains);
    UNROLLED for (int j = 0; j < 4; j++) *total += _mm256_castps256_ps128(chains[j]);
    UNROLLED for (int j = 0; j < 4; j++) *total += _mm256_extractf128_ps(chains[j], 1);
}

/* Each lane gets its own 4 bits of the word. */
AVX2 INLINE __m256i low_bits(__m256i word) {
    return (__m256i)((__v8su)word >> (__v8su){0, 4, 8, 12, 16, 20, 24, 28} & 15);
}

/* One row has no use for a widened copy of codes. */
AVX2 INLINE void add_codes(const struct tile *tile, enum element type, const int64_t *columns,
                           int64_t first, int64_t count, __m128 *total) {
    const struct job *job = tile->job;
    int64_t size = job->block_size, bytes = type == UINT4 ? 4 : 8, offset = 0;
    int64_t shift = __builtin_ctzll(size), blocks = ((job->depth - 1) >> shift) + 1;
    const char *codes[COLUMNS], *zero_points = job->zeros.data ? *job->zeros.data : NULL;
    const float *x = (const float *)tile->scratch + first * DOT_ROWS;
    int64_t at[COLUMNS];
    UNROLLED for (int i = 0; i < COLUMNS; i++) {
        at[i] = columns[i] * blocks + (first >> shift);
        codes[i] = *job->weights.data + (at[i] << shift) / 8 * bytes;
    }
    __m256 sums[COLUMNS] = {0}, scales[COLUMNS], zeros[COLUMNS];
    for (int64_t block = 0; block << shift < count; block++) {
        UNROLLED for (int i = 0; i < COLUMNS; i++) {
            prefetch(codes[i], offset + 256);
            scales[i] = broadcast_element(*job->scales.data, job->scales.type, at[i] + block);
            zeros[i] = _mm256_set1_ps(default_zero(type));
            if (zero_points)
                zeros[i] = broadcast_element(zero_points, job->zeros.type, at[i] + block);
        }
#pragma GCC unroll 1
        for (int64_t k = least(size, count - (block << shift)); k > 0; k -= 8) {
            UNROLLED for (int i = 0; i < COLUMNS; i++) {
                const char *from = codes[i] + offset;
                __m256 own;
                if (type == UINT4)
                    own = _mm256_cvtepi32_ps(low_bits(broadcast_word(from)));
                else
                    own = load_floats(from, UINT8);
                sums[i] = _mm256_fmadd_ps((own - zeros[i]) * scales[i], _mm256_load_ps(x), sums[i]);
            }
            offset += bytes;
            x += 8 * DOT_ROWS;
        }
    }
    add_chains(sums, total);
}

AVX2 INLINE void add_dots(const float *x, int rows, const char *const *columns, enum element type,
                          int64_t count, __m128 *totals) {
    __m256 sums[DOT_ROWS][COLUMNS] = {0}, factors[DOT_ROWS];
    for (int64_t k = 0; k < count; k += 8, x += 8 * DOT_ROWS) {
        UNROLLED for (int row = 0; row < rows; row++) factors[row] = _mm256_load_ps(x + 8 * row);
        UNROLLED for (int i = 0; i < COLUMNS; i++) {
            __m256 weights = load_floats(columns[i] + k * size_of(type), type);
            UNROLLED for (int row = 0; row < rows; row++)
                ADD_PRODUCT(sums[row][i], factors[row], weights);
        }
    }
    UNROLLED for (int row = 0; row < rows; row++) add_chains(sums[row], totals + row);
}

AVX2 INLINE void add_all_dots(const struct tile *tile, const char *const *columns,
                              enum element type, int64_t first, int64_t count, __m128 *totals) {
    int64_t stride = how_many(count, 8) * 8, left = tile->rows;
    const float *x = (const float *)tile->scratch + first * how_many(left, DOT_ROWS) * DOT_ROWS;
    for (; left >= DOT_ROWS; left -= DOT_ROWS, x += DOT_ROWS * stride, totals += DOT_ROWS)
        add_dots(x, DOT_ROWS, columns, type, count, totals);
    if (left == 2) add_dots(x, 2, columns, type, count, totals);
    if (left == 1) add_dots(x, 1, columns, type, count, totals);
}

AVX2 static void add_span(const struct tile *tile, const int64_t *columns, int64_t first,
                          __m128 *totals) {
    const struct job *job = tile->job;
    int64_t count = least(SPAN, job->depth - first);
    const char *own[COLUMNS];
    if (job->block_size && tile->rows == 1) {
        if (job->weights.type == UINT4)
            add_codes(tile, UINT4, columns, first, count, totals);
        else
            add_codes(tile, UINT8, columns, first, count, totals);
        return;
    }
    if (job->block_size || job->depth % 8 || tile->rows > STORED_ROWS) {
        /* Longer than a span, so that the columns do not compete for lines of the cache. */
        __m256 wide[COLUMNS][SPAN / 8 + 2];
        for (int i = 0; i < COLUMNS; i++) {
            widen_column(job, columns[i], first, count, wide[i]);
            own[i] = (const char *)wide[i];
        }
        add_all_dots(tile, own, FLOAT32, first, count, totals);
        return;
    }
    for (int i = 0; i < COLUMNS; i++)
        own[i] = *job->weights.data + (columns[i] * job->depth + first) * 2;
    if (job->weights.type == FLOAT16)
        add_all_dots(tile, own, FLOAT16, first, count, totals);
    else
        add_all_dots(tile, own, BFLOAT16, first, count, totals);
}

AVX2 static void by_dots(const struct tile *tile) {
    struct walk walk = walk_over(tile, COLUMNS);
    pack_rows(tile, DOT_ROWS, SPAN);
    for (int64_t step = 0; step < walk.steps; step++) {
        int64_t columns[COLUMNS];
        __m128 totals[DOTTED_ROWS];
        columns_at(&walk, step, COLUMNS, columns);
        memset(totals, 0, tile->rows * sizeof *totals);
        for (int64_t first = 0; first < tile->job->depth; first += SPAN)
            add_span(tile, columns, first, totals);
        store_columns(tile, COLUMNS, columns, (const float *)totals);
    }
}

AVX2 void vector_dots(const struct tile *tile) {
    tile->rows > DOTTED_ROWS ? by_chains(tile) : by_dots(tile);
}

#endif
