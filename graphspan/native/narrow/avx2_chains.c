/* Many float32 rows times transposed weights, with AVX2: a panel for each chain of avx2_dots.c. */
#include "narrow.h"

#ifdef AVX2
#include "avx2_floats.h"

/* A whole number of blocks of every size. */
#define PIECE 256

AVX2 INLINE void widen_halves(const char *from, enum element type, int64_t count, __m256 *to) {
    for (; count >= 8; count -= 8, from += 16) *to++ = load_floats(from, type);
    char last[16] = {0};
    if (count) *to = load_floats(memcpy(last, from, 2 * count), type);
}

/* A byte for each code, given a multiple of 16 codes. */
AVX2 INLINE void split_bytes(const char *from, int64_t count, __m128i *to) {
    __m128i mask = _mm_set1_epi8(15);
    for (; count > 0; count -= 32, from += 16) {
        __m128i both = count > 16 ? load_bytes(from) : _mm_loadl_epi64((const __m128i *)from);
        __m128i low = both & mask, high = _mm_srli_epi16(both, 4) & mask;
        *to++ = _mm_unpacklo_epi8(low, high);
        *to++ = _mm_unpackhi_epi8(low, high);
    }
}

/* It fills whole blocks. */
AVX2 INLINE void widen_codes(const struct job *job, int64_t column, int64_t first, int64_t count,
                             __m256 *to) {
    int64_t size = job->block_size, shift = __builtin_ctzll(size);
    int64_t block = column * (((job->depth - 1) >> shift) + 1) + (first >> shift);
    int64_t blocks = ((count - 1) >> shift) + 1, type = job->weights.type;
    const char *from = *job->weights.data + (block << shift) / (type == UINT4 ? 2 : 1);
    __m128i bytes[SPAN / 16];
    if (type == UINT4) {
        split_bytes(from, blocks << shift, bytes);
        from = (const char *)bytes;
    }
    const char *scales = *job->scales.data, *zeros = job->zeros.data ? *job->zeros.data : NULL;
    enum element scale_type = job->scales.type, zero_type = job->zeros.type;
    __m256 zero = _mm256_set1_ps(default_zero(type));
    for (int64_t end = block + blocks; block < end; block++) {
        __m256 scale = broadcast_element(scales, scale_type, block);
        if (zeros) zero = broadcast_element(zeros, zero_type, block);
#pragma GCC unroll 1
        for (const char *stop = from + size; from < stop;)
            UNROLLED for (int half = 0; half < 2; half++, from += 8)
                *to++ = (load_floats(from, UINT8) - zero) * scale;
    }
}

AVX2 void widen_column(const struct job *job, int64_t column, int64_t first, int64_t count,
                       __m256 *to) {
    if (job->block_size) {
        widen_codes(job, column, first, count, to);
        return;
    }
    const char *from = *job->weights.data + (column * job->depth + first) * 2;
    if (job->weights.type == FLOAT16)
        widen_halves(from, FLOAT16, count, to);
    else
        widen_halves(from, BFLOAT16, count, to);
}

/* An 8 x 8 matrix, whose rows are so many vectors apart. */
AVX2 INLINE void transpose(const float *from, int64_t from_step, __m256 *to, int64_t to_step) {
    UNROLLED for (int half = 0; half < 2; half++) {
        __m256 rows[4], columns[4];
        UNROLLED for (int i = 0; i < 4; i++) {
            const char *at = (const char *)(from + 8 * i * from_step + 4 * half);
            rows[i] = (__m256)load_halves(at, at + 4 * from_step * sizeof(__m256));
        }
        transpose_halves(rows, columns);
        UNROLLED for (int j = 0; j < 4; j++) to[(4 * half + j) * to_step] = columns[j];
    }
}

/* As `pack_rows` does for panels, but with each span's terms sorted into its chains. */
AVX2 static void pack_chains(const struct tile *tile, int64_t height) {
    int64_t depth = tile->job->depth;
    for (int64_t row = 0; row < height; row++) {
        int64_t own = tile->row + least(row, tile->rows - 1), turn = row % PANEL_ROWS;
        const float *x = (const float *)*tile->job->x.data + own * depth;
        for (int64_t first = 0; first < depth; first += SPAN) {
            int64_t steps = how_many(least(SPAN, depth - first), 64);
            __m256 *to = (__m256 *)tile->scratch + first / 8 * height + (row - turn) * steps + turn;
            for (int64_t k = first; k < first + 64 * steps; k += 64, to += PANEL_ROWS) {
                float last[64];
                const float *from = x + k;
                if (depth - k < 64)
                    from = memcpy(memset(last, 0, sizeof last), from, (depth - k) * 4);
                transpose(from, 1, to, height * steps);
            }
        }
    }
}

/* A panel of `length` for each chain of a span, `pitch` apart. */
AVX2 static void widen_chains(const struct tile *tile, int64_t column, int64_t first,
                              int64_t length, int64_t pitch, panel_row *panels) {
    __m256 wide[8][PIECE / 8];
    for (int v = 0; v < PANEL_VECTORS; v++)
        for (int64_t at = 0; at < length; at += PIECE / 8) {
            int64_t start = first + 8 * at, count = least(PIECE, tile->job->depth - start);
            if (count % 64) memset(wide, 0, sizeof wide);
            for (int i = 0; i < 8; i++)
                widen_column(tile->job, least(column + 8 * v + i, tile->end_column - 1), start,
                             count, wide[i]);
            for (int64_t i = 0; i < least(PIECE / 8, length - at); i++)
                transpose((float *)(*wide + i), PIECE / 8, panels[at + i] + v,
                          pitch * PANEL_VECTORS);
        }
}

AVX2 void by_chains(const struct tile *tile) {
    const struct job *job = tile->job;
    int64_t height = how_many(tile->rows, PANEL_ROWS) * PANEL_ROWS, depth = job->depth;
    int64_t bytes = PANEL * column_bytes(job), chains = 8 * how_many(depth, SPAN);
    panel_row *panels = (panel_row *)((float *)tile->scratch + height * scratch_stride(job));
    panel_row totals[TILE_ROWS];
    pack_chains(tile, height);
    for (int64_t column = tile->column; column < tile->end_column; column += PANEL) {
        struct chain chain = {.x = tile->scratch, .totals = totals, .is_first = true};
        chain.ahead = (column / PANEL + 1) * bytes;
        chain.lines = how_many(bytes, 64 * chains * (height / PANEL_ROWS));
        for (int64_t first = 0; first < depth; first += SPAN) {
            chain.length = 8 * how_many(least(SPAN, depth - first), 64);
            widen_chains(tile, column, first, chain.length, chain.length + 1, panels);
            for (int j = 0; j < 8; j++, chain.x += height * chain.length, chain.is_first = false) {
                chain.panel = panels + j * (chain.length + 1);
                chain.is_last = j == 7 && first + SPAN >= depth;
                add_chain(tile, column, &chain);
            }
        }
    }
}

#endif
