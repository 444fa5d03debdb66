/* Few rounded rows times blocks of codes, by integer dot products, with AVX2. */
#include "narrow.h"

#ifdef AVX2
#include "avx2_groups.h"

/* More rows than this share codes that are unpacked in memory. */
#define FEW_ROWS 8
/* From this many rows, Winograd's inner product repays its sums over the codes. */
#define PAIRED_ROWS 4
/* How many bytes ahead one row fetches each column's codes. */
#define AHEAD 512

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

/* What the rows meet at one step: 8 columns, and their scales for each group. */
struct panel {
    const char *codes[8];
    const __m256 *scales;
    int64_t groups;
};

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
    int64_t rows = tile->rows, groups = how_many(job->depth, GROUP);
    __m256 *scales = tile->scratch, totals[FEW_ROWS];
    struct group *x = (struct group *)(scales + TABLES * groups);
    round_rows(tile, x);
    if (rows > FEW_ROWS) {
        by_unpacked_panels(tile, x);
        return;
    }
    __auto_type multiply = type == UINT4 ? (rows == 1 ? narrow_row : narrow_rows)
                           : rows == 1   ? wide_row
                                         : (rows < PAIRED_ROWS ? wide_rows : paired_rows);
    struct panel panel = {{0}, scales, groups};
    struct walk walk = walk_over(tile, 8);
    for (int64_t step = 0, stride = column_bytes(job); step < walk.steps; step++) {
        int64_t columns[8];
        columns_at(&walk, step, 8, columns);
        for (int i = 0; i < 8; i++) panel.codes[i] = *job->weights.data + columns[i] * stride;
        load_table(job, job->scales, columns, scales);
        if (rows > 1) memset(totals, 0, rows * sizeof *totals);
        multiply(&panel, x, rows, totals);
        finish_columns(tile, x, columns, scales, totals);
    }
}

#endif
