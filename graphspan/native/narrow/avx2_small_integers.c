/* Exact products of bytes with weights of 7 bits, with AVX2. Models for AVX2 are usually quantised
   so, since its instruction for bytes then cannot saturate.

   Widening that instruction's int16 results would take as long again. So they are summed as they
   are, over each run of a row whose values are small enough that the true sum is an int16 whatever
   the weights. Wrapping on the way does no harm. */
#include "narrow.h"

#ifdef AVX2
#include "avx2.h"

#define LARGEST_WEIGHT 64
#define WIDE 4
#define PANEL (8 * WIDE)
/* A vector has 4 of the weights' rows for 8 columns. Each int16 takes two of the four. */
#define RUN 64
#define QUADS (RUN / 4)
#define PANEL_RUNS 8

/* Bytes are unsigned here, and the end of the last run is the zero point. */
struct run {
    uint8_t values[RUN];
    int16_t minus_zero[2];
    int32_t is_small;
};

struct weights_run {
    __m256i quads[QUADS][WIDE], sums[WIDE];
};

/* Whether all weights are within LARGEST_WEIGHT of their zero points. */
AVX2 bool has_small_weights(const struct job *job) {
    uint8_t flip = job->weights.type == INT8 ? 128 : 0, most = 0;
    const uint8_t *weights = (uint8_t *)*job->weights.data, *zeros = (uint8_t *)*job->zeros.data;
    for (int64_t k = 0, columns = job->columns; k < job->depth && most <= LARGEST_WEIGHT; k++)
        for (int64_t i = 0; i < columns; i++) {
            uint8_t own = weights[k * columns + i] ^ flip, zero = zeros[i] ^ flip;
            uint8_t gap = (own > zero ? own : zero) - (own > zero ? zero : own);
            most = gap > most ? gap : most;
        }
    return most <= LARGEST_WEIGHT;
}

/* Returns whether the run is small. */
AVX2 INLINE bool read_run(const struct job *job, int64_t row, int64_t first, struct run *run) {
    uint8_t flip = job->x.type == INT8 ? 128 : 0, zero = (*job->x_zeros.data)[row], padded[RUN];
    const void *from = *job->x.data + row * job->depth + first;
    if (job->depth - first < RUN)
        from = memcpy(memset(padded, zero, RUN), from, job->depth - first);
    zero ^= flip;
    __m256i zeros = _mm256_set1_epi8(zero), sums = _mm256_setzero_si256();
    UNROLLED for (int i = 0; i < RUN / 32; i++) {
        __m256i values = _mm256_loadu_si256((const __m256i *)from + i) ^ _mm256_set1_epi8(flip);
        _mm256_storeu_si256((__m256i *)run->values + i, values);
        __m256i gaps = _mm256_subs_epu8(values, zeros) | _mm256_subs_epu8(zeros, values);
        sums = _mm256_add_epi16(sums, _mm256_maddubs_epi16(gaps, _mm256_set1_epi8(1)));
    }
    uint32_t both = sum_lanes(sums), limit = INT16_MAX / LARGEST_WEIGHT;
    run->minus_zero[0] = run->minus_zero[1] = -zero;
    run->is_small = (both & 0xffff) <= limit && both >> 16 <= limit;
    return run->is_small;
}

/* Up to 32 bytes, in the order that unpacking four such vectors puts right. */
AVX2 INLINE __m256i load_columns(const char *at, int64_t count) {
    char padded[PANEL];
    if (count < PANEL) at = memcpy(memset(padded, 0, PANEL), at, count);
    return _mm256_permutevar8x32_epi32(_mm256_loadu_si256((const __m256i *)at),
                                       _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
}

AVX2 INLINE void pack(const struct job *job, int64_t column, int64_t columns, int64_t first,
                      struct weights_run *run) {
    __m256i zeros = load_columns(*job->zeros.data + column, columns), sums[WIDE] = {0};
    int64_t stride = job->columns, count = job->depth - first;
    const char *weights = *job->weights.data + first * stride + column;
    for (int k = 0; k < RUN; k += 4) {
        __m256i rows[4] = {0}, *quad = run->quads[k / 4];
        UNROLLED for (int j = 0; j < 4; j++) {
            if (k + j >= count) break;
            prefetch(weights, (k + j) * stride + 64);
            rows[j] = _mm256_sub_epi8(load_columns(weights + (k + j) * stride, columns), zeros);
        }
        __m256i a = _mm256_unpacklo_epi8(rows[0], rows[1]);
        __m256i b = _mm256_unpackhi_epi8(rows[0], rows[1]);
        __m256i c = _mm256_unpacklo_epi8(rows[2], rows[3]);
        __m256i d = _mm256_unpackhi_epi8(rows[2], rows[3]);
        quad[0] = _mm256_unpacklo_epi16(a, c);
        quad[1] = _mm256_unpackhi_epi16(a, c);
        quad[2] = _mm256_unpacklo_epi16(b, d);
        quad[3] = _mm256_unpackhi_epi16(b, d);
        UNROLLED for (int v = 0; v < WIDE; v++)
            sums[v] = _mm256_add_epi16(sums[v], _mm256_maddubs_epi16(_mm256_set1_epi8(1), quad[v]));
    }
    memcpy(run->sums, sums, sizeof sums);
}

/* One row's products with one run of the weights. */
AVX2 INLINE void add_run(const struct run *x, const struct weights_run *weights, __v8su *totals) {
    __m256i minus_zero = broadcast_word(x->minus_zero), sums[WIDE];
    if (x->is_small) {
        UNROLLED for (int v = 0; v < WIDE; v++)
            sums[v] = _mm256_mullo_epi16(minus_zero, weights->sums[v]);
        UNROLLED for (int k = 0; k < QUADS; k++) {
            __m256i values = broadcast_word(x->values + 4 * k);
            UNROLLED for (int v = 0; v < WIDE; v++) {
                __m256i products = _mm256_maddubs_epi16(values, weights->quads[k][v]);
                sums[v] = _mm256_add_epi16(sums[v], products);
                IN_ORDER(sums[v]);
            }
        }
        UNROLLED for (int v = 0; v < WIDE; v++) totals[v] += (__v8su)widened_pairs(sums[v]);
        return;
    }
    UNROLLED for (int v = 0; v < WIDE; v++)
        totals[v] += (__v8su)_mm256_madd_epi16(minus_zero, weights->sums[v]);
    for (int k = 0; k < QUADS; k++) {
        __m256i values = broadcast_word(x->values + 4 * k);
        UNROLLED for (int v = 0; v < WIDE; v++)
            totals[v] += (__v8su)widened_pairs(_mm256_maddubs_epi16(values, weights->quads[k][v]));
    }
}

/* Does nothing and returns false if too few of the tile's runs are small. */
AVX2 bool multiply_small_integers(const struct tile *tile) {
    const struct job *job = tile->job;
    int64_t runs = how_many(job->depth, RUN), rows = tile->rows, small = 0;
    struct run *x = tile->scratch;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < runs; i++)
            small += read_run(job, tile->row + row, i * RUN, x + row * runs + i);
    if (2 * small < rows * runs) return false;
    _Alignas(64) struct weights_run panel[PANEL_RUNS];
    _Alignas(64) __v8su totals[TILE_ROWS][WIDE];
    for (int64_t column = tile->column; column < tile->end_column; column += PANEL) {
        int64_t columns = least(PANEL, tile->end_column - column);
        for (int64_t first = 0; first < runs; first += PANEL_RUNS) {
            int64_t count = least(PANEL_RUNS, runs - first);
            for (int64_t i = 0; i < count; i++)
                if (columns == PANEL)
                    pack(job, column, PANEL, (first + i) * RUN, panel + i);
                else
                    pack(job, column, columns, (first + i) * RUN, panel + i);
            for (int64_t row = 0; row < rows; row++) {
                __v8su own[WIDE];
                float *out = result_at(tile, row, column);
                bool is_last = first + count == runs;
                UNROLLED for (int v = 0; v < WIDE; v++)
                    own[v] = first ? totals[row][v] : (__v8su){0};
                UNROLLED for (int line = 0; line < 2; line++)
                    if (is_last) prefetch(out, 8 * job->columns + 64 * line + 63);
                for (int64_t i = 0; i < count; i++)
                    add_run(x + row * runs + first + i, reread(panel + i), own);
                __m256i *to = is_last && columns == PANEL ? (__m256i *)out : (__m256i *)totals[row];
                UNROLLED for (int v = 0; v < WIDE; v++)
                    _mm256_storeu_si256(to + v, (__m256i)own[v]);
                if (is_last && columns < PANEL) memcpy(out, to, columns * sizeof *out);
            }
        }
    }
    return true;
}

#endif
