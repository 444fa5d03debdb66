/* Many rounded rows times blocks of codes, with AVX2. The integers are those of avx2_blocks.c, but
   each of a row's values is fetched once for 32 columns, whose codes wait in the first cache. */
#include "narrow.h"

#ifdef AVX2
#include "avx2_groups.h"

#define WIDE (TABLES - 1)
#define PANEL_GROUPS 8

struct unpacked {
    __m256i codes[16][WIDE], offsets[WIDE];
    __m256 scales[WIDE];
};

/* Only a signed operand can come from memory. So 4-bit codes lose their default zero point, and the
   rows' values gain 128, which the offsets take back. 8-bit codes go as in `paired_dot`. */
AVX2 INLINE void unpack_group(const char *const *columns, int64_t group, enum element type, int v,
                              struct unpacked *to) {
    __m256i codes[16], sum = _mm256_setzero_si256();
    unpack(columns, group, type, codes);
    if (type == UINT4) {
        UNROLLED for (int j = 0; j < 8; j++) {
            to->codes[j][v] = _mm256_sub_epi8(codes[j], _mm256_set1_epi8(8));
            sum = _mm256_add_epi8(sum, to->codes[j][v]);
        }
        sum = widened_pairs(_mm256_maddubs_epi16(_mm256_set1_epi8(-128), sum));
    } else {
        UNROLLED for (int j = 0; j < 16; j++) {
            to->codes[j][v] = codes[j];
            if (j % 2) sum = _mm256_add_epi32(sum, _mm256_madd_epi16(codes[j - 1], codes[j]));
        }
    }
    to->offsets[v] = _mm256_sub_epi32(_mm256_setzero_si256(), sum);
}

AVX2 INLINE void add_row(const struct group *x, enum element type, const struct unpacked *own,
                         __m256 totals[WIDE]) {
    __m256i sums[WIDE];
    UNROLLED for (int j = 0; j < 8; j++) {
        __m256i even = broadcast_word((const char *)x->wide + j * (type == UINT4 ? 4 : 8));
        __m256i odd = broadcast_word(x->wide + 4 * j + 2);
        UNROLLED for (int v = 0; v < WIDE; v++) {
            if (type == UINT4) {
                __m256i products = _mm256_maddubs_epi16(even, own->codes[j][v]);
                if (j) products = _mm256_add_epi16(sums[v], products);
                sums[v] = products;
            } else {
                __m256i first = _mm256_add_epi16(own->codes[2 * j][v], odd);
                __m256i second = _mm256_add_epi16(own->codes[2 * j + 1][v], even);
                if (!j) sums[v] = broadcast_word(&x->paired_offset);
                sums[v] = _mm256_add_epi32(sums[v], _mm256_madd_epi16(first, second));
            }
            IN_ORDER(sums[v]);
        }
    }
    UNROLLED for (int v = 0; v < WIDE; v++) {
        __m256i dot = type == UINT4 ? widened_pairs(sums[v]) : sums[v];
        totals[v] = add_group(totals[v], _mm256_add_epi32(dot, own->offsets[v]), own->scales[v], x);
    }
}

AVX2 INLINE void multiply_unpacked(const struct tile *tile, const struct group *x,
                                   enum element type) {
    const struct job *job = tile->job;
    int64_t rows = tile->rows, groups = how_many(job->depth, GROUP), stride = column_bytes(job);
    __m256 *scales = tile->scratch, totals[WIDE][TILE_ROWS + 1];
    _Alignas(64) struct unpacked panel[PANEL_GROUPS];
    for (int64_t column = tile->column; column < tile->end_column; column += 8 * WIDE) {
        int64_t columns[8 * WIDE], ahead = (column + 8 * WIDE) * stride;
        int64_t lines = how_many(8 * WIDE * stride, 64 * rows * how_many(groups, PANEL_GROUPS));
        const char *codes[8 * WIDE];
        for (int i = 0; i < 8 * WIDE; i++) {
            columns[i] = least(column + i, tile->end_column - 1);
            codes[i] = *job->weights.data + columns[i] * stride;
        }
        for (int v = 0; v < WIDE; v++) {
            load_table(job, job->scales, columns + 8 * v, scales + v * groups);
            memset(totals[v], 0, rows * sizeof **totals);
        }
        for (int64_t first = 0; first < groups; first += PANEL_GROUPS) {
            int64_t count = least(PANEL_GROUPS, groups - first);
#pragma GCC unroll 1
            for (int v = 0; v < WIDE; v++)
                for (int64_t g = 0; g < count; g++) {
                    unpack_group(codes + 8 * v, first + g, type, v, panel + g);
                    panel[g].scales[v] = scales[v * groups + first + g];
                }
            for (int64_t row = 0; row < rows; row++) {
                for (int64_t line = 0; line < lines; line++, ahead += 64)
                    prefetch(*job->weights.data, ahead);
                __m256 own[WIDE];
                UNROLLED for (int v = 0; v < WIDE; v++) own[v] = totals[v][row];
#pragma GCC unroll 1
                for (int64_t g = 0; g < count; g++)
                    add_row(x + (first + g) * rows + row, type, reread(panel + g), own);
                UNROLLED for (int v = 0; v < WIDE; v++) totals[v][row] = own[v];
            }
        }
        for (int v = 0; v < WIDE; v++)
            finish_columns(tile, x, columns + 8 * v, scales + v * groups, totals[v]);
    }
}

AVX2 void by_unpacked_panels(const struct tile *tile, struct group *x) {
    if (tile->job->weights.type == UINT8) {
        multiply_unpacked(tile, x, UINT8);
        return;
    }
    for (int64_t i = 0; i < tile->rows * how_many(tile->job->depth, GROUP); i++)
        for (int k = 0; k < GROUP; k++) x[i].narrow[k] ^= INT8_MIN;
    multiply_unpacked(tile, x, UINT4);
}

#endif
