/* float32 rows times 16-bit weights that are not transposed, with AVX2. Each lane belongs to one
   column, so every way through here adds a result's terms in the same order. */
#include "narrow.h"

#ifdef AVX2
#include "avx2_floats.h"

#define ROWS PANEL_ROWS
#define WIDE PANEL_VECTORS
/* Up to this many rows do without a panel. */
#define FEW_ROWS 6
/* The floats in which few rows keep their sums, while they pass over the weights' rows. */
#define STRIP_SUMS 4096
#define SHORT_ROW 1280

AVX2 INLINE void few_rows(const struct tile *tile, enum element type) {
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
                    /* Short rows are no streams that the processor would notice by itself. */
                    UNROLLED for (int line = 0; line < 2; line++)
                        prefetch(at, stride < SHORT_ROW ? 16 * stride + 112 * v + 64 * line
                                                        : (8 + 4 * line + v % 4) * stride);
                    UNROLLED for (int j = 0; j < 8; j++)
                        weights[j] = load_floats(at + j * stride, type);
                    for (int64_t row = 0; row < rows; row++) {
                        __m256 sum = sums[v * rows + row];
                        const float *own = x + row * depth + k;
                        UNROLLED for (int j = 0; j < 8; j++)
                            sum = _mm256_fmadd_ps(_mm256_set1_ps(own[j]), weights[j], sum);
                        sums[v * rows + row] = sum;
                    }
                }
            for (int64_t row = 0; row < rows; row++)
                for (int64_t v = 0; v < vectors; v++) {
                    float *out = result_at(tile, row, column + 8 * v);
                    __m256 sum = sums[v * rows + row];
                    if (first) sum += _mm256_loadu_ps(out);
                    _mm256_storeu_ps(out, sum);
                }
        }
    }
}

AVX2 INLINE void widen_rows(const struct job *job, enum element type, int64_t column, int64_t first,
                            int64_t count, panel_row *panel) {
    int64_t stride = job->columns * 2, left = job->columns - column;
    for (int64_t k = 0; k < count; k++) {
        const char *at = *job->weights.data + (first + k) * stride + column * 2;
        if (left >= PANEL) {
            prefetch(at, 4 * PANEL - 1);
            UNROLLED for (int v = 0; v < WIDE; v++) panel[k][v] = load_floats(at + 16 * v, type);
        } else {
            for (int i = 0; i < PANEL; i++)
                panel[k][i / 8][i % 8] = element_at(at, type, least(i, left - 1));
        }
    }
}

/* Where a chain's sums go: to the totals, or after the last chain to the results. */
struct target {
    char *data;
    int64_t stride, type;
};

/* The chain's rows from `first` to `end`, in whole sets. */
AVX2 __attribute__((noinline)) static void
multiply_panel(const struct job *job, struct chain *chain, int64_t first, int64_t end,
               struct target to) {
    const float *x = chain->x + first * chain->length;
    panel_row *panel = chain->panel, *stop = panel + chain->length, *totals = chain->totals;
    for (; first < end; first += ROWS) {
#pragma GCC unroll 1
        for (int64_t line = 0; line < chain->lines; line++, chain->ahead += 64)
            prefetch(*job->weights.data, chain->ahead);
        panel_row sums[ROWS] = {0};
        for (panel_row *at = panel; at < stop; at += 8, x += 8 * ROWS)
            UNROLLED for (int k = 0; k < 8; k++) {
                __m256 weights[WIDE] = {at[k][0], at[k][1], at[k][2]};
                UNROLLED for (int row = 0; row < ROWS; row++) {
                    __m256 factor = _mm256_set1_ps(x[8 * row + k]);
                    UNROLLED for (int v = 0; v < WIDE; v++)
                        ADD_PRODUCT(sums[row][v], factor, weights[v]);
                }
            }
        UNROLLED for (int i = 0; i < ROWS * WIDE; i++)
            if (!chain->is_first) sums[i / WIDE][i % WIDE] += totals[first + i / WIDE][i % WIDE];
#define STORE(type)                                                                    \
    UNROLLED for (int row = 0; row < ROWS; row++, to.data += to.stride) {              \
        prefetch(to.data, 2 * PANEL * size_of(type) - 1);                              \
        if (type == FLOAT32) prefetch(to.data, 6 * PANEL);                             \
        UNROLLED for (int v = 0; v < WIDE; v++)                                        \
            store_floats(to.data + 8 * v * size_of(type), type, sums[row][v]);         \
    }
        if (to.type == FLOAT32) {
            STORE(FLOAT32)
        } else if (to.type == FLOAT16) {
            STORE(FLOAT16)
        } else {
            STORE(BFLOAT16)
        }
    }
}

AVX2 void add_chain(const struct tile *tile, int64_t column, struct chain *chain) {
    const struct job *job = tile->job;
    int64_t rows = tile->rows, size = size_of(job->out.type), stride = job->columns * size;
    /* Results at the tile's edges go by way of the totals. */
    int64_t width = least(PANEL, tile->end_column - column);
    int64_t direct = chain->is_last && width == PANEL ? rows / ROWS * ROWS : 0;
    char *out = *job->out.data + tile->row * stride + column * size;
    struct target totals = {(char *)(chain->totals + direct), sizeof(panel_row),
                            chain->is_last ? job->out.type : FLOAT32};
    multiply_panel(job, chain, 0, direct, (struct target){out, stride, job->out.type});
    multiply_panel(job, chain, direct, rows, totals);
    for (int64_t row = direct; chain->is_last && row < rows; row++)
        memcpy(out + row * stride, chain->totals[row], width * size);
}

AVX2 static void by_panels(const struct tile *tile) {
    const struct job *job = tile->job;
    pack_rows(tile, ROWS, CHAIN);
    _Alignas(64) panel_row panel[CHAIN], totals[TILE_ROWS];
    for (int64_t column = tile->column; column < tile->end_column; column += PANEL)
        for (int64_t first = 0; first < job->depth; first += CHAIN) {
            int64_t count = least(CHAIN, job->depth - first), length = how_many(count, 8) * 8;
            if (job->weights.type == FLOAT16)
                widen_rows(job, FLOAT16, column, first, count, panel);
            else
                widen_rows(job, BFLOAT16, column, first, count, panel);
            memset(panel + count, 0, (length - count) * sizeof *panel);
            const float *x = (float *)tile->scratch + first * how_many(tile->rows, ROWS) * ROWS;
            struct chain chain = {x, panel, totals, length, !first, first + count == job->depth};
            add_chain(tile, column, &chain);
        }
}

AVX2 void vector_panels(const struct tile *tile) {
    struct tile rest = *tile;
    if (tile->rows <= FEW_ROWS && tile->job->depth % 8 == 0 && tile->job->x.type == FLOAT32) {
        tile->job->weights.type == FLOAT16 ? few_rows(tile, FLOAT16) : few_rows(tile, BFLOAT16);
        rest.column = tile->end_column / 8 * 8;
    }
    if (rest.column < rest.end_column) by_panels(&rest);
}

/* `count` is a multiple of 8. */
AVX2 void vector_convert(const char *from, enum element from_type, char *to, enum element to_type,
                         int64_t count) {
    int64_t from_size = size_of(from_type), to_size = size_of(to_type);
    for (int64_t i = 0; i < count; i += 8)
        store_floats(to + i * to_size, to_type, load_floats(from + i * from_size, from_type));
}

#endif
