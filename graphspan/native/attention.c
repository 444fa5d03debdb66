/* One token's attention to the keys and values that are stored for its sequence. */
#include "narrow/narrow.h"

#include <stdlib.h>

/* So many keys stay in the first cache while each query of a group reads them. */
#define KEY_RUN 32
/* Waking a thread takes about as long as this many multiplications. */
#define THREAD_WORK 262144

/* `narrow/calls.py` has the same layout. All arrays are float32. */
struct attention {
    int64_t instruction_set, threads, heads, group, depth, capacity;
    /* The token sees the keys from `first` to its own `position`. */
    int64_t first, position;
    /* Its row in `query` and `out`, [rows, heads, group, depth], and in `key` and `value`. */
    int64_t row;
    double scale;
    /* `room` is [2, heads, capacity, depth]. */
    float *const *query, *const *key, *const *value, *const *room, *const *out;
};

/* The compiler maps these to whatever vectors the instruction set has. */
typedef float floats __attribute__((vector_size(32), aligned(4)));
#define WIDTH 8
#define AT(address) (*(floats *)(address))

INLINE float dot(const float *a, const float *b, int64_t depth) {
    floats even = {0}, odd = {0};
    int64_t i = 0;
    for (; i + 2 * WIDTH <= depth; i += 2 * WIDTH) {
        even += AT(a + i) * AT(b + i);
        odd += AT(a + i + WIDTH) * AT(b + i + WIDTH);
    }
    even += odd;
    float sum = ((even[0] + even[4]) + (even[2] + even[6])) +
                ((even[1] + even[5]) + (even[3] + even[7]));
    for (; i < depth; i++) sum += a[i] * b[i];
    return sum;
}

INLINE float greater(float a, float b) { return a > b ? a : b; }

/* exp(x) for x <= 0, as 2**n times a Taylor series. Unlike `expf`, it is vectorised. */
INLINE float exp_of_negative(float x) {
    uint32_t is_seen = -(uint32_t)!(x < -87);
    x = as_float(as_bits(x) & is_seen);
    float shifted = x * 1.44269504f + 0x1.8p23f, n = shifted - 0x1.8p23f;
    float r = x - n * 0.693359375f + n * 2.12194440e-4f, sum = 1 / 5040.0f;
    sum = (((sum * r + 1 / 720.0f) * r + 1 / 120.0f) * r + 1 / 24.0f) * r + 1 / 6.0f;
    sum = ((sum * r + 0.5f) * r + 1) * r + 1;
    return as_float(as_bits(sum * as_float((as_bits(shifted) + 127) << 23)) & is_seen);
}

/* Running results in lanes, since the compiler may not reorder a sum or a maximum. */
INLINE void softmax(float *scores, int64_t count) {
    float peaks[LANES], peak = scores[0];
    double totals[LANES] = {0}, total = 0;
    int64_t even = count / LANES * LANES;
    for (int j = 0; j < LANES; j++) peaks[j] = peak;
    for (int64_t i = 0; i < even; i += LANES)
        for (int j = 0; j < LANES; j++) peaks[j] = greater(scores[i + j], peaks[j]);
    for (int j = 0; j < LANES; j++) peak = greater(peaks[j], peak);
    for (int64_t i = even; i < count; i++) peak = greater(scores[i], peak);
    for (int64_t i = 0; i < count; i++) scores[i] = exp_of_negative(scores[i] - peak);
    for (int64_t i = 0; i < even; i += LANES)
        for (int j = 0; j < LANES; j++) totals[j] += scores[i + j];
    for (int j = 0; j < LANES; j++) total += totals[j];
    for (int64_t i = even; i < count; i++) total += scores[i];
    for (int64_t i = 0; i < count; i++) scores[i] *= (float)(1 / total);
}

INLINE void add_weighted(const float *weights, const float *values, int64_t count, int64_t depth,
                         float *out) {
    int64_t i = 0;
    for (; i + 4 * WIDTH <= depth; i += 4 * WIDTH) {
        floats sums[4] = {{0}};
        for (int64_t k = 0; k < count; k++)
            for (int j = 0; j < 4; j++) sums[j] += weights[k] * AT(values + k * depth + i + j * WIDTH);
        for (int j = 0; j < 4; j++) AT(out + i + j * WIDTH) += sums[j];
    }
    for (int64_t k = 0; k < count && i < depth; k++)
        for (int64_t j = i; j < depth; j++) out[j] += weights[k] * values[k * depth + j];
}

INLINE void attend(const struct attention *job, int64_t head, float *scores) {
    int64_t depth = job->depth, group = job->group, count = job->position + 1 - job->first;
    int64_t own = (job->row * job->heads + head) * depth;
    const float *query = *job->query + own * group;
    float *out = *job->out + own * group;
    float *keys = *job->room + (head * job->capacity + job->first) * depth;
    float *values = keys + job->heads * job->capacity * depth;
    memcpy(keys + (count - 1) * depth, *job->key + own, depth * sizeof(float));
    memcpy(values + (count - 1) * depth, *job->value + own, depth * sizeof(float));

    for (int64_t k = 0; k < count; k++) {
        for (int64_t i = 0; i < depth; i += 16) {
            __builtin_prefetch(keys + least(k + 8, count - 1) * depth + i);
            if (k < 4 * KEY_RUN) __builtin_prefetch(values + k * depth + i, 0, 2);
        }
        for (int64_t g = 0; g < group; g++)
            scores[g * count + k] = dot(query + g * depth, keys + k * depth, depth) * (float)job->scale;
    }
    for (int64_t g = 0; g < group; g++) softmax(scores + g * count, count);
    memset(out, 0, group * depth * sizeof(float));
    for (int64_t k = 0; k < count; k += KEY_RUN)
        for (int64_t g = 0; g < group; g++)
            add_weighted(scores + g * count + k, values + k * depth, least(KEY_RUN, count - k), depth,
                         out + g * depth);
}

#ifdef AVX2
AVX2 __attribute__((optimize("fp-contract=fast"))) static void
attend_with_avx2(const struct attention *job, int64_t head, float *scores) {
    attend(job, head, scores);
}
#endif

struct heads {
    const struct attention *job;
    float *scores;
    int64_t stride;
};

static void run_head(void *shared, int64_t head) {
    const struct heads *heads = shared;
    float *scores = heads->scores + head * heads->stride;
#ifdef AVX2
    if (heads->job->instruction_set == VECTOR) {
        attend_with_avx2(heads->job, head, scores);
        return;
    }
#endif
    attend(heads->job, head, scores);
}

/* Store the token's key and value, and fill its row of `out`. False if memory ran out. */
EXPORT bool gs_attend(const struct attention *job) {
    struct heads heads = {job, .stride = job->group * (job->position + 1 - job->first)};
    if (!(heads.scores = malloc((job->heads * heads.stride + 1) * sizeof(float)))) return false;
    int64_t work = 2 * job->heads * heads.stride * job->depth;
    run_parts(run_head, &heads, job->heads, least(job->threads, work / THREAD_WORK));
    free(heads.scores);
    return true;
}
