/* Rounded rows times blocks of codes, by integer dot products, with AVX2. */
#include "narrow.h"

#ifdef AVX2
#include "avx2.h"

/* From this many rows, Winograd's inner product repays its sums over the codes. */
#define PAIRED_ROWS 4

AVX2 void fill_table(struct table *table, int64_t block) {
    if (table->blocks < 8 || table->type == UINT8) {
        table->first = block;
        table->end = least(block + 8, table->blocks);
        for (int i = 0; i < 8; i++)
            for (int64_t j = block; j < table->end; j++)
                table->values[j - block][i] = element_at(table->columns[i], table->type, j);
        return;
    }
    table->first = least(block, table->blocks - 8);
    table->end = table->first + 8;
    if (table->type == FLOAT16)
        load_across(table->columns, FLOAT16, table->first, table->values);
    else if (table->type == BFLOAT16)
        load_across(table->columns, BFLOAT16, table->first, table->values);
    else
        load_across(table->columns, FLOAT32, table->first, table->values);
}

AVX2 INLINE int32_t sum_lanes(__m256i values) {
    __m128i sums = _mm_add_epi32(_mm256_castsi256_si128(values), _mm256_extracti128_si256(values, 1));
    sums = _mm_add_epi32(sums, _mm_shuffle_epi32(sums, 0x4e));
    return _mm_cvtsi128_si32(_mm_add_epi32(sums, _mm_shuffle_epi32(sums, 0xb1)));
}

/* A word of codes is taken apart into its even and its odd ones, so the values are too. */
AVX2 INLINE void round_group(const float *x, enum element type, struct group *group) {
    __m256i whole[4], most = _mm256_setzero_si256();
    UNROLLED for (int i = 0; i < 4; i++) {
        __m256i bits = _mm256_loadu_si256((const __m256i *)x + i);
        most = _mm256_max_epi32(most, _mm256_and_si256(bits, _mm256_set1_epi32(0x7fffffff)));
    }
    most = _mm256_max_epi32(most, _mm256_permute4x64_epi64(most, 0x4e));
    most = _mm256_max_epi32(most, _mm256_shuffle_epi32(most, 0x4e));
    most = _mm256_max_epi32(most, _mm256_shuffle_epi32(most, 0xb1));
    float factor, limit = type == UINT4 ? NARROW_LIMIT : WIDE_LIMIT;
    group->scale = group_scale(_mm_cvtsi128_si32(_mm256_castsi256_si128(most)), limit, &factor);
    UNROLLED for (int i = 0; i < 4; i++)
        whole[i] = _mm256_cvtps_epi32(_mm256_mul_ps(_mm256_loadu_ps(x + 8 * i), _mm256_set1_ps(factor)));
    __m256i halves[2] = {_mm256_packs_epi32(whole[0], whole[1]), _mm256_packs_epi32(whole[2], whole[3])};
    __m256i ones = _mm256_set1_epi16(1);
    int32_t sum = sum_lanes(
        _mm256_add_epi32(_mm256_madd_epi16(halves[0], ones), _mm256_madd_epi16(halves[1], ones)));
    group->sum = group->scale * sum;
    group->offset = -default_zero(type) * sum;
    if (type == UINT4) {
        __m256i bytes = _mm256_permutevar8x32_epi32(_mm256_packs_epi16(halves[0], halves[1]),
                                                    _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        __m128i order = _mm_setr_epi8(0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
        bytes = _mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(order));
        _mm256_storeu_si256((__m256i *)group->narrow, bytes);
        return;
    }
    __m128i order = _mm_setr_epi8(0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15);
    __m256i pairs = _mm256_setzero_si256();
    UNROLLED for (int i = 0; i < 2; i++) {
        __m256i values = _mm256_shuffle_epi8(_mm256_permute4x64_epi64(halves[i], 0xd8),
                                             _mm256_broadcastsi128_si256(order));
        _mm256_storeu_si256((__m256i *)group->wide + i, values);
        pairs = _mm256_add_epi32(pairs, _mm256_madd_epi16(values, _mm256_srli_epi64(values, 32)));
    }
    group->paired_offset = (uint32_t)group->offset - (uint32_t)sum_lanes(pairs);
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

/* Sixteen products of a 4-bit code and a byte fit into an int16. */
AVX2 INLINE __m256i narrow_dot(const __m256i *codes, const struct group *x) {
    __m256i sum = _mm256_maddubs_epi16(codes[0], broadcast_word(x->narrow));
    UNROLLED for (int j = 1; j < 8; j++) {
        sum = _mm256_add_epi16(sum, _mm256_maddubs_epi16(codes[j], broadcast_word(x->narrow + 4 * j)));
        IN_ORDER(sum);
    }
    return _mm256_add_epi32(_mm256_madd_epi16(sum, _mm256_set1_epi16(1)), broadcast_word(&x->offset));
}

AVX2 INLINE __m256i wide_dot(const __m256i *codes, const struct group *x) {
    __m256i sum = broadcast_word(&x->offset);
    UNROLLED for (int j = 0; j < 16; j++) {
        sum = _mm256_add_epi32(sum, _mm256_madd_epi16(codes[j], broadcast_word(x->wide + 2 * j)));
        IN_ORDER(sum);
    }
    return sum;
}

/* The same integers from half as many multiplications, which are what a processor has fewest of:
   w0 x0 + w1 x1 = (w0 + x1)(w1 + x0) - w0 w1 - x0 x1. `own_pairs` is the sum of the w0 w1. */
AVX2 INLINE __m256i paired_dot(const __m256i *codes, __m256i own_pairs, const struct group *x) {
    __m256i sum = _mm256_sub_epi32(broadcast_word(&x->paired_offset), own_pairs);
    UNROLLED for (int j = 0; j < 16; j += 2) {
        __m256i even = _mm256_add_epi16(codes[j], broadcast_word(x->wide + 2 * j + 2));
        __m256i odd = _mm256_add_epi16(codes[j + 1], broadcast_word(x->wide + 2 * j));
        sum = _mm256_add_epi32(sum, _mm256_madd_epi16(even, odd));
        IN_ORDER(sum);
    }
    return sum;
}

AVX2 INLINE void multiply_groups(const struct tile *tile, enum element type, int64_t rows,
                                 bool is_paired, bool has_zeros) {
    const struct job *job = tile->job;
    int64_t groups = how_many(job->depth, GROUP), blocks = block_count(job);
    int64_t stride = column_bytes(job), shift = __builtin_ctzll(job->block_size / GROUP);
    int64_t scales_stride = blocks * size_of(job->scales.type), lines = type == UINT4 ? 2 : 4;
    for (int64_t column = tile->column; column < tile->end_column; column += 8) {
        const char *columns[8];
        struct table scales, zeros;
        __m256 totals[TILE_ROWS];
        point_at_columns(job, *job->weights.data, stride, column, 8, columns);
        open_table(&scales, job, job->scales, blocks, column);
        if (has_zeros) open_table(&zeros, job, job->zeros, blocks, column);
        for (int64_t at = 0; at < 8 * scales_stride; at += 64)
            prefetch(scales.columns[0], 16 * scales_stride + at);
        for (int64_t row = 0; row < rows; row++) totals[row] = _mm256_setzero_ps();
        const struct group *x = tile->scratch;
        for (int64_t g = 0; g < groups; g++) {
            /* The next columns, in the order in which they lie. */
            UNROLLED for (int line = 0; line < lines; line++)
                prefetch(columns[0], 8 * stride + (g * lines + line) * 64);
            __m256 scale = look_up(&scales, g >> shift), zero_gap = scale;
            if (has_zeros)
                zero_gap *= _mm256_set1_ps(default_zero(type)) - look_up(&zeros, g >> shift);
            __m256i codes[16], own_pairs = _mm256_setzero_si256();
            unpack(columns, g, type, codes);
            UNROLLED for (int j = 0; j < 16 * is_paired; j += 2)
                own_pairs = _mm256_add_epi32(own_pairs, _mm256_madd_epi16(codes[j], codes[j + 1]));
            for (int64_t row = 0; row < rows; row++, x++) {
                __m256i dot = type == UINT4 ? narrow_dot(codes, x)
                              : is_paired   ? paired_dot(codes, own_pairs, x)
                                            : wide_dot(codes, x);
                __m256 both = _mm256_mul_ps(scale, _mm256_set1_ps(x->scale));
                __m256 total = _mm256_fmadd_ps(_mm256_cvtepi32_ps(dot), both, totals[row]);
                if (has_zeros) total = _mm256_fmadd_ps(_mm256_set1_ps(x->sum), zero_gap, total);
                totals[row] = total;
            }
        }
        for (int64_t row = 0; row < rows; row++)
            store_some(result_at(tile, row, column), totals[row], tile->end_column - column);
    }
}

AVX2 INLINE void multiply_blocks(const struct tile *tile, enum element type, bool has_zeros) {
    float padded[GROUP];
    for (int64_t row = 0; row < tile->rows; row++)
        for (int64_t g = 0; g * GROUP < tile->job->depth; g++)
            round_group(group_values(tile, row, g, padded), type,
                        (struct group *)tile->scratch + g * tile->rows + row);
    if (tile->rows == 1)
        multiply_groups(tile, type, 1, false, has_zeros);
    else if (type == UINT4 || tile->rows < PAIRED_ROWS)
        multiply_groups(tile, type, tile->rows, false, has_zeros);
    else
        multiply_groups(tile, type, tile->rows, true, has_zeros);
}

AVX2 void vector_blocks(const struct tile *tile) {
    bool is_narrow = tile->job->weights.type == UINT4;
    if (tile->job->zeros.data)
        is_narrow ? multiply_blocks(tile, UINT4, true) : multiply_blocks(tile, UINT8, true);
    else
        is_narrow ? multiply_blocks(tile, UINT4, false) : multiply_blocks(tile, UINT8, false);
}

#endif
