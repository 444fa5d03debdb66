/* Rounded rows times blocks of codes, by integer dot products, with AVX2. */
#include "narrow.h"

#ifdef AVX2
#include "avx2.h"

/* From this many rows, Winograd's inner product repays its sums over the codes. */
#define PAIRED_ROWS 4
/* How many bytes ahead one row fetches each column's codes. */
#define AHEAD 512

/* 16 bytes of each of 8 columns. `words[j]` gets each column's j-th 32 bits. */
AVX2 INLINE void load_words(const char *const *columns, int64_t offset, __m256i words[4]) {
    __m256i pairs[4];
    UNROLLED for (int i = 0; i < 4; i++)
        pairs[i] = load_halves(columns[i] + offset, columns[i + 4] + offset);
    __m256i a = _mm256_unpacklo_epi32(pairs[0], pairs[1]);
    __m256i b = _mm256_unpackhi_epi32(pairs[0], pairs[1]);
    __m256i c = _mm256_unpacklo_epi32(pairs[2], pairs[3]);
    __m256i d = _mm256_unpackhi_epi32(pairs[2], pairs[3]);
    words[0] = _mm256_unpacklo_epi64(a, c);
    words[1] = _mm256_unpackhi_epi64(a, c);
    words[2] = _mm256_unpacklo_epi64(b, d);
    words[3] = _mm256_unpackhi_epi64(b, d);
}

/* The scales or the zero points of 8 columns: a vector for each block. */
AVX2 static void load_table(struct operand operand, const int64_t *columns, int64_t blocks,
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

/* From a vector for each block to one for each group. */
AVX2 INLINE void spread_table(const struct job *job, int64_t groups, __m256 *table) {
    int shift = __builtin_ctzll(job->block_size / GROUP);
    for (int64_t g = groups - 1; shift && g > 0; g--) table[g] = table[g >> shift];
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
        __m256i values = broadcast_word(x->narrow + 4 * j);
        sum = _mm256_add_epi16(sum, _mm256_maddubs_epi16(codes[j], values));
        IN_ORDER(sum);
    }
    return _mm256_add_epi32(widened_pairs(sum), broadcast_word(&x->offset));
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

/* What the rows meet at one step: 8 columns, each in a lane of its own. */
struct panel {
    const char *codes[8];
    /* For each group. */
    const __m256 *scales, *zeros;
    int64_t groups;
};

AVX2 INLINE __m256 add_group(__m256 total, __m256i dot, __m256 scale, const struct group *x) {
    return _mm256_fmadd_ps(_mm256_cvtepi32_ps(dot), scale * x->scale, total);
}

AVX2 INLINE void multiply_panel(const struct panel *panel, enum element type, const struct group *x,
                                int64_t rows, bool is_paired, __m256 *restrict totals) {
    const char *columns[8];
    memcpy(columns, panel->codes, sizeof columns);
    for (int64_t g = 0; g < panel->groups; g++) {
        __m256 scale = panel->scales[g];
        __m256i codes[16], own_pairs = _mm256_setzero_si256();
        unpack(columns, g, type, codes);
        UNROLLED for (int j = 0; j < 16 * is_paired; j += 2)
            own_pairs = _mm256_add_epi32(own_pairs, _mm256_madd_epi16(codes[j], codes[j + 1]));
        for (int64_t row = 0; row < rows; row++, x++) {
            __m256i dot = type == UINT4 ? narrow_dot(codes, x)
                          : is_paired   ? paired_dot(codes, own_pairs, x)
                                        : wide_dot(codes, x);
            totals[row] = add_group(totals[row], dot, scale, x);
        }
    }
}

/* Each half of the result has the sums of the words in that half of each of four vectors. */
AVX2 INLINE __m256i sum_words(const __m256i sums[4], enum element type) {
#define ADD(a, b) (type == UINT4 ? _mm256_add_epi16(a, b) : _mm256_add_epi32(a, b))
#define PAIR(a, b) ADD(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b))
    __m256i a = PAIR(sums[0], sums[1]), b = PAIR(sums[2], sums[3]);
    return ADD(_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b));
}

/* One row multiplies the codes as they lie, and transposes its sums, which are fewer. It gets the
   dot products of 8 columns for each of `groups`, which may be two if the codes have 4 bits. */
AVX2 INLINE void dots_alone(const char *const *columns, int64_t offset, enum element type,
                            int groups, const struct group *x, __m256i dots[2]) {
    const char *own = (const char *)x->narrow, *next = (const char *)x[groups - 1].narrow;
    __m256i values[2], fours[2], sums[4], mask = _mm256_set1_epi8(15);
    UNROLLED for (int i = 0; i < 2; i++)
        values[i] = type == UINT4 ? load_halves(own + 16 * i, next + 16 * i)
                                  : _mm256_loadu_si256((const __m256i *)x->wide + i);
    __asm__("" : "+r"(offset)); /* Or the compiler moves each column's pointer on. */
    UNROLLED for (int half = 0; half < 2; half++) {
        UNROLLED for (int i = 0; i < 4; i++) {
            const char *at = columns[4 * half + i] + offset;
            prefetch(at, AHEAD);
            if (type == UINT4) {
                __m256i codes = groups == 2 ? _mm256_loadu_si256((const __m256i *)at)
                                            : load_halves(at, at);
                __m256i odd = _mm256_srli_epi16(codes, 4) & mask;
                sums[i] = _mm256_add_epi16(_mm256_maddubs_epi16(codes & mask, values[0]),
                                           _mm256_maddubs_epi16(odd, values[1]));
            } else {
                __m256i low = _mm256_cvtepu8_epi16(load_bytes(at));
                __m256i high = _mm256_cvtepu8_epi16(load_bytes(at + 16));
                sums[i] = _mm256_add_epi32(_mm256_madd_epi16(low, values[0]),
                                           _mm256_madd_epi16(high, values[1]));
            }
        }
        fours[half] = type == UINT4 ? widened_pairs(sum_words(sums, type)) : sum_words(sums, type);
    }
    dots[0] = _mm256_permute2x128_si256(fours[0], fours[1], 0x20);
    dots[1] = _mm256_permute2x128_si256(fours[0], fours[1], 0x31);
    if (type != UINT4) dots[0] = _mm256_add_epi32(dots[0], dots[1]);
}

AVX2 INLINE __m256 multiply_alone(const struct panel *panel, enum element type,
                                  const struct group *x) {
    const char *columns[8];
    memcpy(columns, panel->codes, sizeof columns);
    __m256 total = _mm256_setzero_ps();
    const __m256 *scales = panel->scales;
    int64_t g = 0, offset = 0;
#define ADD_GROUPS(count)                                                             \
    __m256i dots[2];                                                                  \
    dots_alone(columns, offset, type, count, x, dots);                                \
    UNROLLED for (int i = 0; i < count; i++, g++, x++) {                              \
        __m256i dot = _mm256_add_epi32(dots[i], broadcast_word(&x->offset));          \
        total = add_group(total, dot, scales[g], x);                                \
    }
    for (; type == UINT4 && g + 2 <= panel->groups; offset += 32) { ADD_GROUPS(2) }
    for (; g < panel->groups; offset += 32) { ADD_GROUPS(1) }
    return total;
}

/* The dot products are for the default zero point. This adds what the given ones change. */
AVX2 static void add_zero_points(const struct panel *panel, enum element type,
                                 const struct group *x, int64_t rows, __m256 *totals) {
    for (int64_t g = 0; g < panel->groups; g++) {
        __m256 gap = ((float)default_zero(type) - panel->zeros[g]) * panel->scales[g];
        for (int64_t row = 0; row < rows; row++, x++)
            totals[row] = _mm256_fmadd_ps(_mm256_set1_ps(x->sum), gap, totals[row]);
    }
}

/* A function for each case, so that each has all the registers. */
#define CASE(name, body)                                                                  \
    AVX2 static void name(const struct panel *panel, const struct group *x, int64_t rows, \
                          __m256 *totals) {                                               \
        body;                                                                             \
    }
CASE(narrow_row, *totals = multiply_alone(panel, UINT4, x))
CASE(wide_row, *totals = multiply_alone(panel, UINT8, x))
CASE(narrow_rows, multiply_panel(panel, UINT4, x, rows, false, totals))
CASE(wide_rows, multiply_panel(panel, UINT8, x, rows, false, totals))
CASE(paired_rows, multiply_panel(panel, UINT8, x, rows, true, totals))

AVX2 void vector_blocks(const struct tile *tile) {
    const struct job *job = tile->job;
    enum element type = job->weights.type;
    int64_t rows = tile->rows, groups = how_many(job->depth, GROUP), blocks = block_count(job);
    __m256 *scales = tile->scratch, *zeros = scales + groups, totals[TILE_ROWS];
    struct group *x = (struct group *)(zeros + groups);
    float padded[GROUP];
    for (int64_t row = 0; row < rows; row++)
        for (int64_t g = 0; g < groups; g++)
            round_group(group_values(tile, row, g, padded), type, rows == 1, x + g * rows + row);
    __auto_type multiply = type == UINT4 ? (rows == 1 ? narrow_row : narrow_rows)
                           : rows == 1   ? wide_row
                                         : (rows < PAIRED_ROWS ? wide_rows : paired_rows);
    struct panel panel = {{0}, scales, zeros, groups};
    struct walk walk = walk_over(tile, 8);
    for (int64_t step = 0, stride = column_bytes(job); step < walk.steps; step++) {
        int64_t columns[8];
        columns_at(&walk, step, 8, columns);
        for (int i = 0; i < 8; i++) panel.codes[i] = *job->weights.data + columns[i] * stride;
        load_table(job->scales, columns, blocks, scales);
        spread_table(job, groups, scales);
        if (rows > 1) memset(totals, 0, rows * sizeof *totals);
        multiply(&panel, x, rows, totals);
        if (job->zeros.data) {
            load_table(job->zeros, columns, blocks, zeros);
            spread_table(job, groups, zeros);
            add_zero_points(&panel, type, x, rows, totals);
        }
        store_columns(tile, 8, columns, (const float *)totals);
    }
}

#endif
