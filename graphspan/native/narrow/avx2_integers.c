/* Exact products of bytes, with AVX2. Its one instruction for bytes saturates, so they are widened
   to int16, and multiplied by Winograd's inner product: see `paired_dot` in avx2_blocks.c. */
#include "narrow.h"

#ifdef AVX2
#include "avx2.h"

/* A panel has this many vectors of 8 columns. They are read from memory for each row, which costs
   less than fetching a row's values again for fewer columns. */
#define WIDE 4
#define PANEL (8 * WIDE)
#define ROWS 2
/* How many of the weights' rows a panel holds. Few rows of x wait for memory, which gives only so
   many of the weights' rows at once. */
#define LONG_RUN 384
#define SHORT_RUN 32
#define FEW_ROWS 12

/* Four of the weights' rows. Each vector has two of them for 8 columns. */
struct quad {
    __m256i first[WIDE], second[WIDE];
};

struct panel {
    struct quad quads[LONG_RUN / 4];
    /* For each column, the sum of the products of its pairs. */
    __v8su pairs[WIDE];
    int64_t column, columns, first, count;
};

/* The row as int16 less its zero point, and padded. Returns the sum of its pairs' products. */
AVX2 INLINE uint32_t centre_row(const struct job *job, int64_t row, int16_t *restrict to) {
    uint8_t flip = job->x.type == INT8 ? 128 : 0;
    const uint8_t *from = (const uint8_t *)*job->x.data + row * job->depth;
    int16_t zero = (uint8_t)(*job->x_zeros.data)[row] ^ flip;
    int64_t depth = job->depth, padded = how_many(depth, 16) * 16;
    for (int64_t k = 0; k < depth; k++) to[k] = (from[k] ^ flip) - zero;
    for (int64_t k = depth; k < padded; k++) to[k] = 0;
    __v8su pairs = {0};
    for (int64_t k = 0; k < padded; k += 16) {
        __m256i values = _mm256_loadu_si256((const __m256i *)(to + k));
        pairs += (__v8su)_mm256_madd_epi16(values, _mm256_srli_epi64(values, 32));
    }
    return pairs[0] + pairs[2] + pairs[4] + pairs[6];
}

/* Up to 16 bytes as int16, in the order that unpacking two such vectors puts right. */
AVX2 INLINE __m256i load_columns(const char *at, int64_t count, __m128i flip) {
    __m128i bytes = _mm_setzero_si128();
    if (count >= 16)
        bytes = load_bytes(at);
    else
        for (int64_t i = 0; i < count; i++) ((char *)&bytes)[i] = at[i];
    return _mm256_cvtepu8_epi16(_mm_shuffle_epi32(_mm_xor_si128(bytes, flip), 0xd8));
}

/* The panel's 16 columns from vector `v` on. */
AVX2 INLINE void pack(const struct job *job, struct panel *panel, int v, bool is_full) {
    int64_t column = least(panel->column + 8 * v, job->columns), stride = job->columns;
    int64_t columns = is_full ? 16 : panel->columns - 8 * v, count = panel->count;
    __m128i flip = _mm_set1_epi8(job->weights.type == INT8 ? -128 : 0);
    __m256i zeros = load_columns(*job->zeros.data + column, columns, flip);
    __v8su pairs[2] = {0};
    const char *weights = *job->weights.data + panel->first * stride + column;
    for (int64_t k = 0; k < count; k += 4) {
        __m256i rows[4] = {0};
        prefetch(weights, (k + column / 16 % 4) * stride + 128);
        UNROLLED for (int j = 0; j < 4; j++)
            if (is_full || k + j < count)
                rows[j] = _mm256_sub_epi16(load_columns(weights + (k + j) * stride, columns, flip),
                                           zeros);
        __m256i *first = panel->quads[k / 4].first + v, *second = panel->quads[k / 4].second + v;
        first[0] = _mm256_unpacklo_epi16(rows[0], rows[1]);
        first[1] = _mm256_unpackhi_epi16(rows[0], rows[1]);
        second[0] = _mm256_unpacklo_epi16(rows[2], rows[3]);
        second[1] = _mm256_unpackhi_epi16(rows[2], rows[3]);
        UNROLLED for (int i = 0; i < 2; i++)
            pairs[i] += (__v8su)_mm256_madd_epi16(first[i], second[i]);
    }
    memcpy(panel->pairs + v, pairs, sizeof pairs);
}

AVX2 __attribute__((noinline)) static void add_some(uint32_t *out, __v8su sums, int64_t count,
                                                    bool keeps) {
    for (int64_t i = 0; i < count; i++) out[i] = sums[i] + (keeps ? out[i] : 0);
}

AVX2 INLINE void add_products(const struct tile *tile, int64_t row, int rows,
                              const struct panel *panel, const uint32_t *row_pairs) {
    int64_t stride = scratch_stride(tile->job);
    const int16_t *x = (int16_t *)tile->scratch + row * stride + panel->first;
    __v8su sums[ROWS][WIDE];
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int at = 0; at <= PANEL * 4; at += 64)
            prefetch(result_at(tile, row + i, panel->column), at);
        UNROLLED for (int v = 0; v < WIDE; v++)
            sums[i][v] = -panel->pairs[v] - (panel->first ? 0 : row_pairs[row + i]);
    }
    const struct quad *quad = panel->quads, *end = quad + how_many(panel->count, 4);
    for (; quad < end; quad++, x += 4)
        UNROLLED for (int i = 0; i < rows; i++) {
            __m256i first = broadcast_word(x + i * stride);
            __m256i second = broadcast_word(x + i * stride + 2);
            const struct quad *own = reread(quad);
            UNROLLED for (int v = 0; v < WIDE; v++) {
                sums[i][v] += (__v8su)_mm256_madd_epi16(_mm256_add_epi16(own->first[v], second),
                                                        _mm256_add_epi16(own->second[v], first));
                IN_ORDER(sums[i][v]);
            }
        }
    UNROLLED for (int i = 0; i < rows * WIDE; i++) {
        __v8su sum = sums[i / WIDE][i % WIDE];
        int64_t left = panel->columns - i % WIDE * 8;
        if (left <= 0) continue;
        uint32_t *out = (uint32_t *)result_at(tile, row + i / WIDE, panel->column + i % WIDE * 8);
        if (left >= 8) {
            if (panel->first) sum += (__v8su)_mm256_loadu_si256((__m256i *)out);
            _mm256_storeu_si256((__m256i *)out, (__m256i)sum);
        } else {
            add_some(out, sum, left, panel->first);
        }
    }
}

AVX2 __attribute__((noinline)) static void add_rows(const struct tile *tile,
                                                    const struct panel *panel,
                                                    const uint32_t *row_pairs) {
    int64_t row = 0;
    for (; row + ROWS <= tile->rows; row += ROWS) add_products(tile, row, ROWS, panel, row_pairs);
    for (; row < tile->rows; row++) add_products(tile, row, 1, panel, row_pairs);
}

AVX2 void vector_integers(const struct tile *tile) {
    const struct job *job = tile->job;
    if (tile->has_small_weights && multiply_small_integers(tile)) return;
    int64_t run = tile->rows > FEW_ROWS ? LONG_RUN : SHORT_RUN;
    uint32_t row_pairs[TILE_ROWS];
    for (int64_t row = 0; row < tile->rows; row++)
        row_pairs[row] =
            centre_row(job, tile->row + row, (int16_t *)tile->scratch + row * scratch_stride(job));
    _Alignas(64) struct panel panel;
    for (panel.first = 0; panel.first < job->depth; panel.first += run)
        for (panel.column = tile->column; panel.column < tile->end_column; panel.column += PANEL) {
            panel.count = least(run, job->depth - panel.first);
            panel.columns = least(PANEL, tile->end_column - panel.column);
            for (int v = 0; v < WIDE; v += 2)
                if (panel.columns == PANEL && panel.count % 4 == 0)
                    pack(job, &panel, v, true);
                else
                    pack(job, &panel, v, false);
            add_rows(tile, &panel, row_pairs);
        }
}

#endif
