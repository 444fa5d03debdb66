/* The products in plain C, in loops that a compiler can vectorise. */
#include "narrow.h"

/* How many columns share one pass over the weights, if those are not transposed. */
#define STRIP 512

#ifdef __aarch64__
#include "neon.h"
#else

/* `count` is a multiple of LANES. */
INLINE float dot_in_lanes(const float *x, const char *weights, enum element type, int64_t count) {
    float sums[LANES] = {0}, total = 0;
    for (int64_t k = 0; k < count; k += LANES)
#pragma GCC unroll 1
        for (int i = 0; i < LANES; i++) sums[i] += x[k + i] * element_at(weights, type, k + i);
    for (int i = 0; i < LANES; i++) total += sums[i];
    return total;
}

INLINE int32_t dot_with_codes(const struct group *group, const uint8_t *codes, enum element type) {
    int32_t total = 0;
    /* Unrolled, these are no longer seen as dot products. */
    if (type == UINT4) {
        const int8_t *even = group->narrow, *odd = even + GROUP / 2;
#pragma GCC unroll 1
        for (int k = 0; k < GROUP / 2; k++) total += (int16_t)(int8_t)(codes[k] & 15) * even[k];
#pragma GCC unroll 1
        for (int k = 0; k < GROUP / 2; k++) total += (int16_t)(int8_t)(codes[k] >> 4) * odd[k];
    } else {
#pragma GCC unroll 1
        for (int k = 0; k < GROUP; k++) total += (int16_t)codes[k] * group->wide[k];
    }
    return total;
}

#endif

INLINE float zero_point(const struct job *job, int64_t block) {
    return job->zeros.data ? value_at(job->zeros, block) : default_zero(job->weights.type);
}

/* Up to CHAIN of one column's codes, as floats. No block straddles two chains. */
static void widen_chain(const struct job *job, int64_t column, int64_t first, int64_t count,
                        float *weights) {
    const char *own = *job->weights.data + column * column_bytes(job);
    widen(own, job->weights.type, first, count, weights);
    for (int64_t at = 0; at < count; at += job->block_size) {
        int64_t block = column * block_count(job) + (first + at) / job->block_size;
        float scale = value_at(job->scales, block), zero = zero_point(job, block);
        for (int64_t k = at; k < least(at + job->block_size, count); k++)
            weights[k] = (weights[k] - zero) * scale;
    }
}

INLINE float dot(const float *x, const char *weights, enum element type, int64_t count) {
    float total = dot_in_lanes(x, weights, type, count / LANES * LANES);
    for (int64_t k = count / LANES * LANES; k < count; k++)
        total += x[k] * element_at(weights, type, k);
    return total;
}

static void clear_results(const struct tile *tile) {
    for (int64_t row = 0; row < tile->rows; row++)
        memset(result_at(tile, row, tile->column), 0, (tile->end_column - tile->column) * 4);
}

void portable_panels(const struct tile *tile) {
    const struct job *job = tile->job;
    const float *x = (const float *)*job->x.data + tile->row * job->depth;
    clear_results(tile);
    for (int64_t column = tile->column; column < tile->end_column; column += STRIP)
        for (int64_t row = 0; row < tile->rows; row++)
            for (int64_t first = 0; first < job->depth; first += CHAIN) {
                int64_t count = least(STRIP, tile->end_column - column);
                float weights[STRIP], sums[STRIP] = {0}, *out = result_at(tile, row, column);
                for (int64_t k = first; k < least(first + CHAIN, job->depth); k++) {
                    float factor = x[row * job->depth + k];
                    widen(*job->weights.data, job->weights.type, k * job->columns + column, count,
                          weights);
                    for (int64_t i = 0; i < count; i++) sums[i] += factor * weights[i];
                }
                for (int64_t i = 0; i < count; i++) out[i] += sums[i];
            }
}

void portable_dots(const struct tile *tile) {
    const struct job *job = tile->job;
    const float *x = (const float *)*job->x.data + tile->row * job->depth;
    clear_results(tile);
    for (int64_t column = tile->column; column < tile->end_column; column++)
        for (int64_t first = 0; first < job->depth; first += CHAIN) {
            int64_t count = least(CHAIN, job->depth - first);
            float wide[CHAIN];
            const char *halves = *job->weights.data;
            if (job->block_size)
                widen_chain(job, column, first, count, wide);
            else
                halves += (column * job->depth + first) * 2;
            for (int64_t row = 0; row < tile->rows; row++) {
                const float *own = x + row * job->depth + first;
                *result_at(tile, row, column) +=
                    job->block_size                ? dot(own, (const char *)wide, FLOAT32, count)
                    : job->weights.type == FLOAT16 ? dot(own, halves, FLOAT16, count)
                                                   : dot(own, halves, BFLOAT16, count);
            }
        }
}

/* Beside 4-bit codes, the values for the low halves of bytes come first. */
static void round_group(const float *x, enum element type, struct group *group) {
    uint32_t largest = 0;
    for (int k = 0; k < GROUP; k++) {
        uint32_t magnitude = as_bits(x[k]) & 0x7fffffff;
        largest = magnitude > largest ? magnitude : largest;
    }
    float factor;
    group->scale = group_scale(largest, type == UINT4 ? NARROW_LIMIT : WIDE_LIMIT, &factor);
    int32_t sum = 0;
    for (int k = 0; k < GROUP; k++) {
        int16_t value = nearest(x[k] * factor);
        if (type == UINT4)
            group->narrow[k / 2 + k % 2 * GROUP / 2] = value;
        else
            group->wide[k] = value;
        sum += value;
    }
    group->sum = group->scale * sum;
    group->offset = -default_zero(type) * sum;
}

INLINE void multiply_groups(const struct tile *tile, enum element type) {
    const struct job *job = tile->job;
    int64_t groups = how_many(job->depth, GROUP), blocks = block_count(job);
    int64_t stride = column_bytes(job), shift = __builtin_ctzll(job->block_size / GROUP);
    for (int64_t column = tile->column; column < tile->end_column; column++) {
        const uint8_t *codes = (const uint8_t *)*job->weights.data + column * stride;
        for (int64_t row = 0; row < tile->rows; row++) {
            const struct group *own = (const struct group *)tile->scratch + row * groups;
            float total = 0;
            for (int64_t g = 0; g < groups; g++) {
                int64_t block = column * blocks + (g >> shift);
                const uint8_t *at = codes + g * (type == UINT4 ? GROUP / 2 : GROUP);
                float term = own[g].scale * (own[g].offset + dot_with_codes(own + g, at, type));
                if (job->zeros.data)
                    term += own[g].sum * (default_zero(type) - value_at(job->zeros, block));
                total += term * value_at(job->scales, block);
            }
            *result_at(tile, row, column) = total;
        }
    }
}

void portable_blocks(const struct tile *tile) {
    enum element type = tile->job->weights.type;
    struct group *group = tile->scratch;
    float padded[GROUP];
    for (int64_t row = 0; row < tile->rows; row++)
        for (int64_t g = 0; g * GROUP < tile->job->depth; g++)
            round_group(group_values(tile, row, g, padded), type, group++);
    if (type == UINT4)
        multiply_groups(tile, UINT4);
    else
        multiply_groups(tile, UINT8);
}

void portable_integers(const struct tile *tile) {
    const struct job *job = tile->job;
    /* With this bit flipped, signed bytes are unsigned ones that differ by as much. */
    uint8_t flip = job->weights.type == INT8 ? 128 : 0;
    int64_t count = tile->end_column - tile->column;
    const uint8_t *zeros = (const uint8_t *)*job->zeros.data + tile->column;
    clear_results(tile);
    for (int64_t k = 0; k < job->depth; k++) {
        const uint8_t *weights = (uint8_t *)*job->weights.data + k * job->columns + tile->column;
        for (int64_t row = 0; row < tile->rows; row++) {
            int64_t own = tile->row + row;
            int16_t x = value_at(job->x, own * job->depth + k) - value_at(job->x_zeros, own);
            uint32_t *restrict out = (uint32_t *)result_at(tile, row, tile->column);
            for (int64_t i = 0; i < count; i++)
                out[i] += x * (int16_t)((weights[i] ^ flip) - (zeros[i] ^ flip));
        }
    }
}
