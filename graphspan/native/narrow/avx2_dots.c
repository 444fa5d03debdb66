/* float32 rows times transposed weights, as dot products, with AVX2. Every way through here adds a
   result's terms in the same order. */
#include "narrow.h"

#ifdef AVX2
#include "avx2.h"

#define ROWS 3
#define COLUMNS 4
/* The columns' weights are taken this many at a time, so that they fit into the first cache. */
#define SPAN 1024
/* Up to this many rows widen 16-bit weights for themselves. More rows share a widened copy. */
#define FEW_ROWS 18

/* Many rows gather the results of this many columns, a line of the cache, before they store them. */
#define LINE 16

/* The sums of neighbouring lanes. AMD's own instruction for this is slower. */
AVX2 INLINE __m256 add_pairs(__m256 a, __m256 b) {
    return _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xdd);
}

/* Add the dot products of `count` terms. The weights of a vector's terms lie `step` bytes on. */
AVX2 INLINE void add_dots(const float *x, int rows, const char *const *columns, enum element type,
                          int64_t step, int64_t count, __m128 *totals) {
    __m256 sums[ROWS][COLUMNS] = {0}, factors[ROWS];
    for (int64_t k = 0, at = 0; k < count; k += 8, at += step, x += 8 * ROWS) {
        UNROLLED for (int row = 0; row < rows; row++) factors[row] = _mm256_load_ps(x + 8 * row);
        UNROLLED for (int i = 0; i < COLUMNS; i++) {
            __m256 weights = load_floats(columns[i] + at, type);
            UNROLLED for (int row = 0; row < rows; row++)
                ADD_PRODUCT(sums[row][i], factors[row], weights);
        }
    }
    UNROLLED for (int row = 0; row < rows; row++) {
        __m256 *own = sums[row];
        __m256 all = add_pairs(add_pairs(own[0], own[1]), add_pairs(own[2], own[3]));
        totals[row * LINE / COLUMNS] += _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1);
    }
}

/* Meanwhile, fetch so many lines of the weights from `ahead` on for each three rows. */
AVX2 INLINE void add_all_dots(const struct tile *tile, const char *const *columns,
                              enum element type, int64_t step, int64_t first, int64_t count,
                              __m128 *totals, int64_t ahead, int64_t lines) {
    int64_t stride = how_many(count, 8) * 8, left = tile->rows;
    const float *x = (const float *)tile->scratch + first * how_many(left, ROWS) * ROWS;
    const char *weights = *tile->job->weights.data;
    for (; left >= ROWS; left -= ROWS, x += ROWS * stride, totals += ROWS * LINE / COLUMNS) {
#pragma GCC unroll 1
        for (int64_t line = 0; line < lines; line++, ahead += 64) prefetch(weights, ahead);
        add_dots(x, ROWS, columns, type, step, count, totals);
    }
    if (left == 2) add_dots(x, 2, columns, type, step, count, totals);
    if (left == 1) add_dots(x, 1, columns, type, step, count, totals);
}

/* `count` of a column's 16-bit weights, into every fourth vector. The last is padded with zeros. */
AVX2 INLINE void widen_halves(const char *from, enum element type, int64_t count, __m256 *to) {
    for (; count >= 8; count -= 8, from += 16, to += COLUMNS) *to = load_floats(from, type);
    if (!count) return;
    char last[16] = {0};
    *to = load_floats(memcpy(last, from, 2 * count), type);
}

AVX2 INLINE void widen_codes(const struct job *job, enum element type, int64_t column,
                             int64_t first, int64_t count, __m256 *to) {
    int64_t size = job->block_size, bytes = type == UINT4 ? 4 : 8;
    int64_t block = column * block_count(job) + first / size, blocks = how_many(count, size);
    const char *from = *job->weights.data + block * size / 8 * bytes;
    float scales[SPAN / 16], zeros[SPAN / 16];
    widen(*job->scales.data, job->scales.type, block, blocks, scales);
    if (job->zeros.data) widen(*job->zeros.data, job->zeros.type, block, blocks, zeros);
    __m256i shifts = _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28), mask = _mm256_set1_epi32(15);
    for (int64_t b = 0; b < blocks; b++) {
        __m256 scale = _mm256_set1_ps(scales[b]);
        __m256 zero = _mm256_set1_ps(job->zeros.data ? zeros[b] : default_zero(type));
        for (int64_t k = 0; k < size; k += 16)
            UNROLLED for (int half = 0; half < 2; half++, from += bytes, to += COLUMNS) {
                __m256i nibbles = _mm256_srlv_epi32(broadcast_word(from), shifts) & mask;
                __m256 codes = type == UINT4 ? _mm256_cvtepi32_ps(nibbles) : load_floats(from, type);
                *to = (codes - zero) * scale;
            }
    }
}

AVX2 static void add_widened(const struct tile *tile, const int64_t *columns, int64_t first,
                             int64_t count, __m128 *totals) {
    const struct job *job = tile->job;
    _Alignas(64) __m256 wide[SPAN / 8 * COLUMNS];
    for (int i = 0; i < COLUMNS; i++) {
        const char *halves = *job->weights.data;
        if (!job->block_size) halves += (columns[i] * job->depth + first) * 2;
        switch (job->weights.type) {
        case FLOAT16: widen_halves(halves, FLOAT16, count, wide + i); break;
        case BFLOAT16: widen_halves(halves, BFLOAT16, count, wide + i); break;
        case UINT8: widen_codes(job, UINT8, columns[i], first, count, wide + i); break;
        default: widen_codes(job, UINT4, columns[i], first, count, wide + i);
        }
    }
    const char *own[] = {(char *)wide, (char *)(wide + 1), (char *)(wide + 2), (char *)(wide + 3)};
    int64_t bytes = COLUMNS * column_bytes(job), lines = 0;
    int64_t ahead = (columns[0] / COLUMNS + 1) * bytes + bytes * first / job->depth;
    if (tile->rows > STREAMING_ROWS)
        lines = how_many(bytes * count, job->depth * 64 * (tile->rows / ROWS));
    add_all_dots(tile, own, FLOAT32, COLUMNS * sizeof *wide, first, count, totals, ahead, lines);
}

AVX2 static void add_stored(const struct tile *tile, const int64_t *columns, int64_t first,
                            int64_t count, __m128 *totals) {
    const struct job *job = tile->job;
    const char *own[COLUMNS];
    for (int i = 0; i < COLUMNS; i++)
        own[i] = *job->weights.data + (columns[i] * job->depth + first) * 2;
    if (job->weights.type == FLOAT16)
        add_all_dots(tile, own, FLOAT16, 16, first, count, totals, 0, 0);
    else
        add_all_dots(tile, own, BFLOAT16, 16, first, count, totals, 0, 0);
}

AVX2 INLINE void multiply_columns(const struct tile *tile, int lanes) {
    const struct job *job = tile->job;
    bool is_stored = !job->block_size && job->depth % 8 == 0 && tile->rows <= FEW_ROWS;
    __auto_type add = is_stored ? add_stored : add_widened;
    struct walk walk = walk_over(tile, lanes);
    for (int64_t step = 0; step < walk.steps; step++) {
        int64_t columns[LINE];
        _Alignas(64) float totals[TILE_ROWS][LINE];
        columns_at(&walk, step, lanes, columns);
        for (int64_t row = 0; row < tile->rows; row++) memset(totals[row], 0, lanes * sizeof(float));
        for (int i = 0; i < lanes; i += COLUMNS)
            for (int64_t first = 0; first < job->depth; first += SPAN)
                add(tile, columns + i, first, least(SPAN, job->depth - first), (__m128 *)(*totals + i));
        store_columns(tile, lanes, columns, *totals, LINE);
    }
}

AVX2 void vector_dots(const struct tile *tile) {
    pack_rows(tile, ROWS, SPAN);
    tile->rows > STREAMING_ROWS ? multiply_columns(tile, LINE) : multiply_columns(tile, COLUMNS);
}

#endif
