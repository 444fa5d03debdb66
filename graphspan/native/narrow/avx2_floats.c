/* float32 rows times weights that are widened on their way through the registers, with AVX2. */
#include "narrow.h"

#ifdef AVX2
#include "avx2.h"

/* Many rows share a panel: a chain of this many columns' weights, widened in the first cache. */
#define PANEL 16
/* Up to this many rows do without one. */
#define FEW_ROWS 4
/* The floats in which few rows keep their sums, while they pass over weights that are not
   transposed. */
#define STRIP_SUMS 4096

typedef __m256 panel_row[PANEL / 8];

/* `wide` vectors of columns at once, since each one's sum must wait for its last term. */
AVX2 INLINE void few_rows_by_columns(const struct tile *tile, enum element type, int rows, int wide) {
    const struct job *job = tile->job;
    int64_t depth = job->depth, stride = column_bytes(job);
    const float *x = (const float *)*job->x.data + tile->row * depth;
    for (int64_t column = tile->column; column < tile->end_column; column += 8 * wide) {
        const char *columns[32];
        point_at_columns(job, *job->weights.data, stride, column, 8 * wide, columns);
        __m256 totals[FEW_ROWS][4] = {0};
        for (int64_t first = 0; first < depth; first += CHAIN) {
            __m256 sums[FEW_ROWS][4] = {0}, weights[8];
            for (int64_t k = first; k < least(first + CHAIN, depth); k += 8)
                UNROLLED for (int v = 0; v < wide; v++) {
                    prefetch(columns[0], wide * (8 * stride + 16 * k) + 128 * v);
                    prefetch(columns[0], wide * (8 * stride + 16 * k) + 128 * v + 64);
                    load_across(columns + 8 * v, type, k, weights);
                    UNROLLED for (int j = 0; j < 8; j++)
                        UNROLLED for (int row = 0; row < rows; row++) {
                            __m256 factor = _mm256_set1_ps(x[row * depth + k + j]);
                            sums[row][v] = _mm256_fmadd_ps(factor, weights[j], sums[row][v]);
                        }
                }
            UNROLLED for (int i = 0; i < rows * wide; i++)
                totals[i / wide][i % wide] += sums[i / wide][i % wide];
        }
        for (int row = 0; row < rows; row++)
            for (int64_t at = column; at < least(column + 8 * wide, tile->end_column); at += 8)
                store_some(result_at(tile, row, at), totals[row][(at - column) / 8],
                           tile->end_column - at);
    }
}

AVX2 INLINE void few_rows_by_rows(const struct tile *tile, enum element type) {
    const struct job *job = tile->job;
    int64_t rows = tile->rows, depth = job->depth, stride = job->columns * 2;
    const float *x = (const float *)*job->x.data + tile->row * depth;
    int64_t strip = STRIP_SUMS / rows / 32 * 32;
    __m256 sums[STRIP_SUMS / 8], weights[8];
    for (int64_t column = tile->column; column < tile->end_column; column += strip) {
        int64_t vectors = least(strip, tile->end_column - column) / 8;
        for (int64_t first = 0; first < depth; first += CHAIN) {
            memset(sums, 0, vectors * rows * sizeof *sums);
            for (int64_t k = first; k < least(first + CHAIN, depth); k += 8)
                for (int64_t v = 0; v < vectors; v++) {
                    const char *at = *job->weights.data + k * stride + column * 2 + v * 16;
                    prefetch(at, (8 + v % 4) * stride);
                    prefetch(at, (12 + v % 4) * stride);
                    UNROLLED for (int j = 0; j < 8; j++) weights[j] = load_floats(at + j * stride, type);
                    for (int64_t row = 0; row < rows; row++) {
                        __m256 sum = sums[v * rows + row];
                        UNROLLED for (int j = 0; j < 8; j++)
                            sum = _mm256_fmadd_ps(_mm256_set1_ps(x[row * depth + k + j]), weights[j], sum);
                        sums[v * rows + row] = sum;
                    }
                }
            for (int64_t row = 0; row < rows; row++)
                for (int64_t v = 0; v < vectors; v++) {
                    float *out = result_at(tile, row, column + 8 * v);
                    __m256 total = first ? _mm256_loadu_ps(out) : _mm256_setzero_ps();
                    _mm256_storeu_ps(out, total + sums[v * rows + row]);
                }
        }
    }
}

AVX2 INLINE void widen_columns(const struct job *job, enum element type, int64_t column,
                               int64_t first, int64_t count, panel_row *panel) {
    int64_t stride = column_bytes(job), whole = count / 8 * 8;
    for (int v = 0; v < PANEL / 8; v++) {
        const char *columns[8];
        point_at_columns(job, *job->weights.data, stride, column + 8 * v, 8, columns);
        for (int64_t k = 0; k < whole; k += 8) {
            __m256 weights[8];
            load_across(columns, type, first + k, weights);
            UNROLLED for (int j = 0; j < 8; j++) panel[k + j][v] = weights[j];
        }
        for (int64_t k = whole; k < count; k++)
            for (int i = 0; i < 8; i++) panel[k][v][i] = element_at(columns[i], type, first + k);
    }
}

AVX2 INLINE void widen_rows(const struct job *job, enum element type, int64_t column, int64_t first,
                            int64_t count, panel_row *panel) {
    int64_t stride = job->columns * 2, left = job->columns - column;
    for (int64_t k = 0; k < count; k++) {
        const char *at = *job->weights.data + (first + k) * stride + column * 2;
        if (left >= PANEL) {
            prefetch(at, 64);
            UNROLLED for (int v = 0; v < PANEL / 8; v++) panel[k][v] = load_floats(at + 16 * v, type);
        } else {
            memset(panel[k], 0, sizeof *panel);
            widen(at, type, 0, left, (float *)panel[k]);
        }
    }
}

/* It fills whole words of codes, so up to 31 rows of the panel more than `count`. */
AVX2 INLINE void widen_blocks(const struct job *job, enum element type, int64_t column,
                              int64_t first, int64_t count, panel_row *panel) {
    int64_t stride = column_bytes(job), blocks = block_count(job);
    int bits = type == UINT4 ? 4 : 8, per_word = 32 / bits, shift = __builtin_ctzll(job->block_size);
    for (int v = 0; v < PANEL / 8; v++) {
        const char *columns[8];
        struct table scales, zeros;
        point_at_columns(job, *job->weights.data, stride, column + 8 * v, 8, columns);
        open_table(&scales, job, job->scales, blocks, column + 8 * v);
        if (job->zeros.data) open_table(&zeros, job, job->zeros, blocks, column + 8 * v);
        for (int64_t k = 0; k < count; k += 4 * per_word) {
            int64_t offset = (first + k) * bits / 8;
            __m256i words[4] = {0};
            if (offset + 16 <= stride)
                load_words(columns, offset, words);
            else /* An odd block of 16 4-bit codes. */
                for (int i = 0; i < 16; i++)
                    memcpy((char *)&words[i / 8] + i % 8 * 4, columns[i % 8] + offset + i / 8 * 4, 4);
            for (int j = 0; j < 4 && k + j * per_word < count; j++) {
                int64_t at = k + j * per_word, block = (first + at) >> shift;
                __m256 scale = look_up(&scales, block), zero = _mm256_set1_ps(default_zero(type));
                if (job->zeros.data) zero = look_up(&zeros, block);
                UNROLLED for (int i = 0; i < per_word; i++) {
                    __m256i code = _mm256_and_si256(_mm256_srli_epi32(words[j], bits * i),
                                                    _mm256_set1_epi32((1 << bits) - 1));
                    panel[at + i][v] = (_mm256_cvtepi32_ps(code) - zero) * scale;
                }
            }
        }
    }
}

AVX2 static void widen_panel(const struct job *job, int64_t column, int64_t first, int64_t count,
                             panel_row *panel) {
#define WIDEN(how, type) how(job, type, column, first, count, panel)
    enum element type = job->weights.type;
    if (job->block_size)
        type == UINT4 ? WIDEN(widen_blocks, UINT4) : WIDEN(widen_blocks, UINT8);
    else if (job->transposed)
        type == FLOAT16 ? WIDEN(widen_columns, FLOAT16) : WIDEN(widen_columns, BFLOAT16);
    else
        type == FLOAT16 ? WIDEN(widen_rows, FLOAT16) : WIDEN(widen_rows, BFLOAT16);
}

AVX2 INLINE void multiply_panel(const float *x, int64_t stride, int rows, panel_row *panel,
                                int64_t count, panel_row *totals) {
    panel_row sums[6] = {0};
#pragma GCC unroll 4
    for (int64_t k = 0; k < count; k++) {
        __m256 left = panel[k][0], right = panel[k][1];
        UNROLLED for (int row = 0; row < rows; row++) {
            __m256 factor = _mm256_set1_ps(x[row * stride + k]);
            sums[row][0] = _mm256_fmadd_ps(factor, left, sums[row][0]);
            sums[row][1] = _mm256_fmadd_ps(factor, right, sums[row][1]);
        }
    }
    UNROLLED for (int i = 0; i < 2 * rows; i++) totals[i / 2][i % 2] += sums[i / 2][i % 2];
}

AVX2 __attribute__((noinline)) static void multiply_rows(const float *x, int64_t stride, int rows,
                                                         panel_row *panel, int64_t count,
                                                         panel_row *totals) {
#define ROWS(n) case n: multiply_panel(x, stride, n, panel, count, totals); break;
    switch (rows) { ROWS(1) ROWS(2) ROWS(3) ROWS(4) ROWS(5) ROWS(6) }
}

AVX2 static void by_panels(const struct tile *tile) {
    const struct job *job = tile->job;
    int64_t depth = job->depth, stride = scratch_stride(job), rows = tile->rows;
    float *x = tile->scratch;
    for (int64_t row = 0; row < rows; row++)
        memcpy(x + row * stride, (float *)*job->x.data + (tile->row + row) * depth, depth * 4);
    /* The next panel's weights are fetched a few lines at a time, while this one is multiplied. */
    int64_t panel_bytes = job->transposed ? PANEL * column_bytes(job) : 0;
    int64_t lines = how_many(panel_bytes, 64 * how_many(depth, CHAIN) * how_many(rows, 6));
    _Alignas(64) panel_row panel[CHAIN], totals[TILE_ROWS];
    for (int64_t column = tile->column; column < tile->end_column; column += PANEL) {
        int64_t ahead = (column / PANEL + 1) * panel_bytes;
        memset(totals, 0, rows * sizeof *totals);
        for (int64_t first = 0; first < depth; first += CHAIN) {
            int64_t count = least(CHAIN, depth - first);
            widen_panel(job, column, first, count, panel);
            for (int64_t row = 0; row < rows; row += 6) {
                for (int64_t line = 0; line < lines; line++, ahead += 64)
                    prefetch(*job->weights.data, ahead);
                for (int64_t i = row; first + count == depth && i < least(row + 6, rows); i++)
                    prefetch(result_at(tile, i, column), PANEL * sizeof(float) - 1);
                multiply_rows(x + row * stride + first, stride, least(6, rows - row), panel, count,
                              totals + row);
            }
        }
        for (int64_t row = 0; row < rows; row++)
            for (int64_t at = column; at < least(column + PANEL, tile->end_column); at += 8)
                store_some(result_at(tile, row, at), totals[row][(at - column) / 8],
                           tile->end_column - at);
    }
}

AVX2 INLINE void few_rows(const struct tile *tile, enum element type) {
    if (!tile->job->transposed) {
        struct tile rest = *tile;
        rest.column = tile->end_column / 8 * 8;
        few_rows_by_rows(tile, type);
        if (rest.column < rest.end_column) by_panels(&rest);
    } else if (tile->rows == 1) {
        few_rows_by_columns(tile, type, 1, 2);
    } else if (tile->rows == 2) {
        few_rows_by_columns(tile, type, 2, 2);
    } else if (tile->rows == 3) {
        few_rows_by_columns(tile, type, 3, 2);
    } else {
        few_rows_by_columns(tile, type, 4, 2);
    }
}

AVX2 void vector_floats(const struct tile *tile) {
    const struct job *job = tile->job;
    if (job->block_size || job->depth % 8 || tile->rows > FEW_ROWS)
        by_panels(tile);
    else
        job->weights.type == FLOAT16 ? few_rows(tile, FLOAT16) : few_rows(tile, BFLOAT16);
}

/* `count` is a multiple of 8. */
AVX2 void vector_convert(const char *from, enum element from_type, char *to, enum element to_type,
                         int64_t count) {
    const float *floats = (const float *)from;
    if (to_type == FLOAT16) {
        for (int64_t i = 0; i < count; i += 8)
            _mm_storeu_si128((__m128i *)(to + 2 * i), _mm256_cvtps_ph(_mm256_loadu_ps(floats + i), 0));
    } else if (to_type == BFLOAT16) {
        for (int64_t i = 0; i < count; i++) ((uint16_t *)to)[i] = to_bfloat16(floats[i]);
    } else {
        for (int64_t i = 0; i < count; i += 8)
            _mm256_storeu_ps((float *)to + i, load_floats(from + 2 * i, from_type));
    }
}

#endif
