/* Rounding rows into groups, and reading the scales and zero points that go with those. */
#include "narrow.h"

#ifdef AVX2
#include "avx2_groups.h"

/* A vector for each block. */
AVX2 INLINE void load_blocks(struct operand operand, const int64_t *columns, int64_t blocks,
                             __m256 *table) {
    enum element type = operand.type;
    int64_t size = size_of(type), run = 16 / size;
    const char *own[8];
    UNROLLED for (int i = 0; i < 8; i++) {
        own[i] = *operand.data + columns[i] * blocks * size;
        prefetch(own[i], 3 * blocks * size);
    }
    if (blocks < run) {
        for (int i = 0; i < 8; i++)
            for (int64_t b = 0; b < blocks; b++) table[b][i] = element_at(own[i], type, b);
        return;
    }
    __m128i order = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
    for (int64_t next = 0; next < blocks; next += run) {
        __m256 *to = table + least(next, blocks - run);
        __m256i words[4];
        load_words(own, (to - table) * size, words);
        UNROLLED for (int j = 0; j < 4; j++)
            if (type == FLOAT16) {
                __m256i apart = _mm256_shuffle_epi8(words[j], _mm256_broadcastsi128_si256(order));
                apart = _mm256_permute4x64_epi64(apart, 0xd8);
                to[2 * j] = _mm256_cvtph_ps(_mm256_castsi256_si128(apart));
                to[2 * j + 1] = _mm256_cvtph_ps(_mm256_extracti128_si256(apart, 1));
            } else if (type == BFLOAT16) {
                to[2 * j] = (__m256)_mm256_slli_epi32(words[j], 16);
                to[2 * j + 1] = (__m256)(words[j] & _mm256_set1_epi32(-65536));
            } else if (type == FLOAT32) {
                to[j] = (__m256)words[j];
            } else {
                UNROLLED for (int i = 0; i < 4; i++)
                    to[4 * j + i] = _mm256_cvtepi32_ps((__m256i)((__v8su)words[j] >> 8 * i & 255));
            }
    }
}

AVX2 void load_table(const struct job *job, struct operand operand, const int64_t *columns,
                     __m256 *table) {
    int shift = __builtin_ctzll(job->block_size / GROUP);
    int64_t last = (job->depth - 1) / GROUP;
    load_blocks(operand, columns, (last >> shift) + 1, table);
    for (int64_t g = last; shift && g > 0; g--) table[g] = table[g >> shift];
}

/* Codes are taken apart into the even and the odd ones, so the values are too: within each word of
   codes, or for a row that `is_alone`, within a whole group of 4-bit codes. */
AVX2 INLINE void round_group(const float *x, enum element type, bool is_alone,
                             struct group *group) {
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
        whole[i] = _mm256_cvtps_epi32(_mm256_loadu_ps(x + 8 * i) * factor);
    __m256i halves[2] = {_mm256_packs_epi32(whole[0], whole[1]),
                         _mm256_packs_epi32(whole[2], whole[3])};
    int32_t sum = sum_lanes(_mm256_add_epi32(widened_pairs(halves[0]), widened_pairs(halves[1])));
    group->sum = group->scale * sum;
    group->offset = -default_zero(type) * sum;
    if (type == UINT4) {
        __m256i bytes = _mm256_permutevar8x32_epi32(_mm256_packs_epi16(halves[0], halves[1]),
                                                    _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        __m128i order = _mm_setr_epi8(0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
        bytes = _mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(order));
        if (is_alone)
            bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
        _mm256_storeu_si256((__m256i *)group->narrow, bytes);
        return;
    }
    __m128i order = _mm_setr_epi8(0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15);
    __m256i pairs = _mm256_setzero_si256();
    UNROLLED for (int i = 0; i < 2; i++) {
        __m256i values = _mm256_permute4x64_epi64(halves[i], 0xd8);
        if (!is_alone) values = _mm256_shuffle_epi8(values, _mm256_broadcastsi128_si256(order));
        _mm256_storeu_si256((__m256i *)group->wide + i, values);
        pairs = _mm256_add_epi32(pairs, _mm256_madd_epi16(values, _mm256_srli_epi64(values, 32)));
    }
    group->paired_offset = (uint32_t)group->offset - (uint32_t)sum_lanes(pairs);
}

AVX2 void round_rows(const struct tile *tile, struct group *x) {
    float padded[GROUP];
    for (int64_t row = 0, rows = tile->rows; row < rows; row++)
        for (int64_t g = 0; g * GROUP < tile->job->depth; g++)
            round_group(group_values(tile, row, g, padded), tile->job->weights.type, rows == 1,
                        x + g * rows + row);
}

AVX2 void finish_columns(const struct tile *tile, const struct group *x, const int64_t *columns,
                         const __m256 *scales, __m256 *totals) {
    const struct job *job = tile->job;
    if (job->zeros.data) {
        int64_t groups = how_many(job->depth, GROUP), rows = tile->rows;
        __m256 *zeros = (__m256 *)tile->scratch + (TABLES - 1) * groups;
        load_table(job, job->zeros, columns, zeros);
        for (int64_t g = 0; g < groups; g++) {
            __m256 gap = ((float)default_zero(job->weights.type) - zeros[g]) * scales[g];
            for (int64_t row = 0; row < rows; row++, x++)
                totals[row] = _mm256_fmadd_ps(_mm256_set1_ps(x->sum), gap, totals[row]);
        }
    }
    store_columns(tile, 8, columns, (const float *)totals);
}

#endif
