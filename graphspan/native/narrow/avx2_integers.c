/* Exact products of bytes, with AVX2. Its one instruction for bytes saturates, so they are widened
   to int16, and multiplied by Winograd's inner product: see `paired_dot` in avx2_blocks.c. */
#include "narrow.h"

#ifdef AVX2
#include "avx2.h"

#define PANEL 16
/* How many of the weights' rows a panel holds. Few rows of x wait for memory, which gives only so
   many of the weights' rows at once. */
#define LONG_RUN 512
#define SHORT_RUN 32
#define FEW_ROWS 12

/* Four of the weights' rows. Each vector has two of them for 8 columns. */
struct quad {
    __m256i first[2], second[2];
};

/* The row as int16 less its zero point, and padded. Returns the sum of the products of its pairs. */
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
    if (count >= PANEL)
        bytes = load_bytes(at);
    else
        for (int64_t i = 0; i < count; i++) ((char *)&bytes)[i] = at[i];
    return _mm256_cvtepu8_epi16(_mm_shuffle_epi32(_mm_xor_si128(bytes, flip), 0xd8));
}

/* Also gives each column's sum of the products of its pairs, negated. */
AVX2 INLINE void pack(const struct job *job, int64_t column, int64_t columns, int64_t first,
                      int64_t count, struct quad *panel, __m256i offsets[2]) {
    __m128i flip = _mm_set1_epi8(job->weights.type == INT8 ? -128 : 0);
    __m256i zeros = load_columns(*job->zeros.data + column, columns, flip), rows[4];
    __m256i sums[2] = {0};
    int64_t stride = job->columns;
    const char *weights = *job->weights.data + first * stride + column;
    for (int64_t k = 0; k < count; k += 4, panel++) {
        prefetch(weights, (k + column / PANEL % 4) * stride + 128);
        UNROLLED for (int j = 0; j < 4; j++)
            rows[j] = k + j >= count ? _mm256_setzero_si256()
                : _mm256_sub_epi16(load_columns(weights + (k + j) * stride, columns, flip), zeros);
        struct quad quad = {
            {_mm256_unpacklo_epi16(rows[0], rows[1]), _mm256_unpackhi_epi16(rows[0], rows[1])},
            {_mm256_unpacklo_epi16(rows[2], rows[3]), _mm256_unpackhi_epi16(rows[2], rows[3])},
        };
        UNROLLED for (int v = 0; v < 2; v++) {
            sums[v] = _mm256_sub_epi32(sums[v], _mm256_madd_epi16(quad.first[v], quad.second[v]));
            panel->first[v] = quad.first[v];
            panel->second[v] = quad.second[v];
        }
    }
    offsets[0] = sums[0];
    offsets[1] = sums[1];
}

AVX2 INLINE void multiply_panel(const int16_t *x, int64_t stride, int rows, const struct quad *panel,
                                int64_t count, __m256i (*totals)[2]) {
    __m256i sums[4][2];
    UNROLLED for (int i = 0; i < 2 * rows; i++) sums[i / 2][i % 2] = totals[i / 2][i % 2];
    for (int64_t k = 0; k < count; k += 4, panel++)
        UNROLLED for (int row = 0; row < rows; row++) {
            __m256i first = broadcast_word(x + row * stride + k);
            __m256i second = broadcast_word(x + row * stride + k + 2);
            UNROLLED for (int v = 0; v < 2; v++) {
                __m256i product = _mm256_madd_epi16(_mm256_add_epi16(panel->first[v], second),
                                                    _mm256_add_epi16(panel->second[v], first));
                sums[row][v] = _mm256_add_epi32(sums[row][v], product);
                IN_ORDER(sums[row][v]);
            }
        }
    UNROLLED for (int i = 0; i < 2 * rows; i++) totals[i / 2][i % 2] = sums[i / 2][i % 2];
}

/* One run of the weights' rows, for `columns` columns, and `rows` rows from `row` on. */
AVX2 INLINE void add_products(const struct tile *tile, int64_t row, int rows, int64_t column,
                              int64_t columns, int64_t first, int64_t count,
                              const struct quad *panel, const __m256i offsets[2],
                              const uint32_t *row_pairs) {
    int64_t stride = scratch_stride(tile->job);
    __m256i totals[4][2];
    UNROLLED for (int i = 0; i < rows; i++) {
        prefetch(result_at(tile, row + i, column), 127);
        __m256i own = _mm256_set1_epi32(first ? 0 : row_pairs[row + i]);
        UNROLLED for (int v = 0; v < 2; v++) totals[i][v] = _mm256_sub_epi32(offsets[v], own);
    }
    multiply_panel((int16_t *)tile->scratch + row * stride + first, stride, rows, panel, count, totals);
    UNROLLED for (int i = 0; i < rows; i++) {
        __v8su *out = (__v8su *)result_at(tile, row + i, column);
        if (columns >= PANEL) {
            UNROLLED for (int v = 0; v < 2; v++) {
                __m256i before = first ? _mm256_loadu_si256((__m256i *)out + v) : _mm256_setzero_si256();
                _mm256_storeu_si256((__m256i *)out + v, _mm256_add_epi32(before, totals[i][v]));
            }
        } else {
            uint32_t own[PANEL], *each = (uint32_t *)out;
            _mm256_storeu_si256((__m256i *)own, totals[i][0]);
            _mm256_storeu_si256((__m256i *)own + 1, totals[i][1]);
            for (int64_t j = 0; j < columns; j++) each[j] = own[j] + (first ? each[j] : 0);
        }
    }
}

AVX2 void vector_integers(const struct tile *tile) {
    const struct job *job = tile->job;
    int64_t rows = tile->rows, longest = rows > FEW_ROWS ? LONG_RUN : SHORT_RUN;
    uint32_t row_pairs[TILE_ROWS];
    for (int64_t row = 0; row < rows; row++)
        row_pairs[row] =
            centre_row(job, tile->row + row, (int16_t *)tile->scratch + row * scratch_stride(job));
    _Alignas(64) struct quad panel[LONG_RUN / 4];
    __m256i offsets[2];
    for (int64_t first = 0; first < job->depth; first += longest)
        for (int64_t column = tile->column; column < tile->end_column; column += PANEL) {
            int64_t count = least(longest, job->depth - first), left = tile->end_column - column;
            if (left >= PANEL && count % 4 == 0)
                pack(job, column, PANEL, first, count / 4 * 4, panel, offsets);
            else
                pack(job, column, left, first, count, panel, offsets);
            int64_t row = 0;
            for (; row + 4 <= rows; row += 4)
                add_products(tile, row, 4, column, left, first, count, panel, offsets, row_pairs);
            for (; row < rows; row++)
                add_products(tile, row, 1, column, left, first, count, panel, offsets, row_pairs);
        }
}

#endif
