/* Rounding weights into blocks of codes. `ops/linalg/blocks.py` does the same with NumPy. */
#include "narrow.h"

#define MAX_BLOCK 256
/* So many blocks are rounded side by side, one in each lane. */
#define ABREAST 16
#define PART_BLOCKS 8192
/* No float16 scale fits this, and the search could overflow beyond it. */
#define TOO_LARGE 0x1p24f

/* The scales that are tried for 4 bits take a block's extreme value to minus these. */
static const float REACHES[] = {8.0f, 6.8f, 7.1f, 7.4f, 7.7f, 8.3f, 8.6f, 8.9f, 9.2f};

typedef float lanes[ABREAST];

struct rounding {
    const struct job *job;
    _Atomic bool has_failed;
};

INLINE int32_t code_of(float scaled, int32_t zero) {
    int32_t code = nearest(scaled);
    code = code > -zero ? code : -zero;
    return code < zero - 1 ? code : zero - 1;
}

/* For each block, the scale with the least squared error, among the best for each reach's codes. */
INLINE void fit_scales(lanes *values, int64_t size, const lanes extremes, lanes scales) {
    lanes best = {0};
    for (size_t trial = 0; trial < sizeof REACHES / sizeof *REACHES; trial++) {
        lanes factors, products = {0}, squares = {0};
        for (int i = 0; i < ABREAST; i++) factors[i] = -REACHES[trial] / extremes[i];
        for (int64_t k = 0; k < size; k++)
#pragma GCC unroll 1
            for (int i = 0; i < ABREAST; i++) {
                float code = code_of(values[k][i] * factors[i], 8);
                products[i] += code * values[k][i];
                squares[i] += code * code;
            }
        for (int i = 0; i < ABREAST; i++) {
            float scale = products[i] / squares[i], gain = scale * products[i];
            scales[i] = gain > best[i] ? scale : scales[i];
            best[i] = gain > best[i] ? gain : best[i];
        }
    }
}

INLINE bool round_blocks(const struct job *job, int64_t first, int count) {
    int64_t size = job->block_size, blocks = block_count(job);
    bool is_narrow = job->weights.type == UINT4;
    int32_t zero = default_zero(job->weights.type);
    float own[ABREAST][MAX_BLOCK];
    lanes values[MAX_BLOCK], extremes, scales = {0};
    for (int i = 0; i < ABREAST; i++) {
        int64_t block = first + least(i, count - 1), start = block % blocks * size;
        int64_t length = least(size, job->depth - start);
        widen(*job->x.data, job->x.type, block / blocks * job->depth + start, length, own[i]);
        for (int64_t k = length; k < size; k++) own[i][k] = 0;
        /* With the sign as its last bit, the largest is the extreme, or else a NaN. */
        uint32_t most = 0;
        for (int64_t k = 0; k < size; k++) {
            uint32_t key = as_bits(own[i][k]) << 1 | as_bits(own[i][k]) >> 31;
            most = key > most ? key : most;
        }
        extremes[i] = as_float(most >> 1 | most << 31);
        if (!(fabsf(extremes[i]) < TOO_LARGE)) return false;
    }
    if (is_narrow) {
        for (int64_t k = 0; k < size; k++)
            for (int i = 0; i < ABREAST; i++) values[k][i] = own[i][k];
        fit_scales(values, size, extremes, scales);
    }
    for (int i = 0; i < count; i++) {
        /* Among float16's subnormal numbers, a scale that was rounded down would clip 8 bits. */
        uint16_t half = to_float16(is_narrow ? scales[i] : fabsf(extremes[i]) / 127 + 0x1p-25f);
        float scale = from_float16(half), factor = scale ? 1 / scale : 0;
        if (!isfinite(scale)) return false;
        ((uint16_t *)*job->scales.data)[first + i] = half;
        uint8_t whole[MAX_BLOCK], *codes = (uint8_t *)*job->weights.data;
        uint8_t *restrict to = is_narrow ? whole : codes + (first + i) * size;
        for (int64_t k = 0; k < size; k++) to[k] = code_of(own[i][k] * factor, zero) + zero;
        for (int64_t k = 0; is_narrow && k < size / 2; k++)
            codes[(first + i) * size / 2 + k] = whole[2 * k] | whole[2 * k + 1] << 4;
    }
    return true;
}

INLINE void round_part(struct rounding *rounding, int64_t part) {
    const struct job *job = rounding->job;
    int64_t end = least((part + 1) * PART_BLOCKS, job->columns * block_count(job));
    for (int64_t first = part * PART_BLOCKS; first < end; first += ABREAST)
        if (!round_blocks(job, first, least(ABREAST, end - first))) rounding->has_failed = true;
}

static void portable_part(void *rounding, int64_t part) { round_part(rounding, part); }

#ifdef AVX2
AVX2 static void vector_part(void *rounding, int64_t part) { round_part(rounding, part); }
#else
#define vector_part portable_part
#endif

bool gs_quantize(const struct job *job) {
    struct rounding rounding = {job};
    int64_t parts = how_many(job->columns * block_count(job), PART_BLOCKS);
    run_parts(job->instruction_set == VECTOR ? vector_part : portable_part, &rounding, parts,
              least(job->threads, parts));
    return !rounding.has_failed;
}
