/* What the kernels for narrow types share. `calls.py` has the same layouts and numbers. */
#ifndef GRAPHSPAN_NARROW_H
#define GRAPHSPAN_NARROW_H

#include "../core.h"

#include <math.h>
#include <string.h>

/* A copy for each caller, in which the arguments that are constants cost nothing. */
#define INLINE static inline __attribute__((always_inline))

#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2,fma,f16c")))
#endif

enum element { FLOAT32, FLOAT16, BFLOAT16, UINT8, INT8, UINT4 };

enum instruction_set { PORTABLE, VECTOR };

/* A C-contiguous NumPy array. `data` points at the array's own pointer, and is NULL for none. */
struct operand {
    char *const *data;
    int64_t type;
};

enum method {
    DOTS,     /* float32 rows, times [columns, depth] weights that are widened a few at a time */
    PANELS,   /* the same, for [depth, columns] weights of 16 bits */
    BLOCKS,   /* float32 rows that are rounded to integers, times blocks of 32 codes or more */
    INTEGERS, /* bytes times [depth, columns] bytes, less their zero points, as int32 */
};

/* x is [rows, depth], and out is [rows, columns]. With vector instructions, PANELS also takes both
   in the weights' type. */
struct job {
    int64_t method, instruction_set, threads, rows, depth, columns;
    /* 0 if the weights are not in blocks. If they are, `scales` and `zeros` are [columns, blocks].
       For INTEGERS, `zeros` has one for each column, and `x_zeros` one for each row. */
    int64_t block_size;
    struct operand x, out, weights, scales, zeros, x_zeros;
};

/* One thread's share of a job. Its scratch has `scratch_stride` floats for each row, and for
   SPARE_ROWS more. For DOTS, SPAN_FLOATS follow. */
struct tile {
    const struct job *job;
    int64_t row, rows, column, end_column;
    void *scratch;
    bool has_small_weights;
};

#define TILE_ROWS 264
#define SPARE_ROWS 3
#define STREAMING_ROWS 24
/* A float32 sum runs over this many terms before it is added to the total. */
#define CHAIN 256
/* Transposed weights are widened this many terms at a time, into at most so many floats. */
#define SPAN 1024
#define SPAN_FLOATS (24 * (SPAN + 8))

/* Rows are rounded in groups of this many values, each with a scale of its own. */
#define GROUP 32
/* The largest rounded value, beside 8-bit and 4-bit codes. The first plus a code is an int16. */
#define WIDE_LIMIT 32512
#define NARROW_LIMIT 127

struct group {
    /* In whatever order suits the kernel. */
    union {
        int16_t wide[GROUP];
        int8_t narrow[GROUP];
    };
    float scale, sum;
    /* What to add to the dot product with the codes, for the default zero point. */
    int32_t offset;
    /* The same, for Winograd's inner product. */
    int32_t paired_offset;
};

typedef void kernel(const struct tile *tile);
kernel portable_dots, portable_panels, portable_blocks, portable_integers;
kernel vector_dots, vector_panels, vector_blocks, vector_integers;
bool has_small_weights(const struct job *job);
bool multiply_small_integers(const struct tile *tile);
void vector_convert(const char *from, enum element from_type, char *to, enum element to_type,
                    int64_t count);

/* The best set that this processor has. */
EXPORT int64_t gs_instruction_set(void);
/* False if memory ran out. */
EXPORT bool gs_multiply(const struct job *job);
/* Round the floats `x` into the blocks `weights` and the float16 `scales`. The job's `columns` are
   their rows. False if a value is not finite, or is too large for its scale. */
EXPORT bool gs_quantize(const struct job *job);
/* Copy `depth` floats from `x` to `out`. One of the two is float32. Always true. */
EXPORT bool gs_convert(const struct job *job);

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t how_many(int64_t length, int64_t step) { return (length + step - 1) / step; }
INLINE int64_t size_of(enum element type) { return type == FLOAT32 ? 4 : type < UINT8 ? 2 : 1; }
INLINE int64_t block_count(const struct job *job) { return how_many(job->depth, job->block_size); }
INLINE int default_zero(enum element type) { return type == UINT4 ? 8 : 128; }

/* Rows that are a power of two apart would compete for the same lines of the cache. */
INLINE int64_t scratch_stride(const struct job *job) {
    return how_many(job->depth, 64) * 64 + 16;
}

/* The bytes of one column's weights, for DOTS and BLOCKS. */
INLINE int64_t column_bytes(const struct job *job) {
    if (!job->block_size) return job->depth * size_of(job->weights.type);
    return block_count(job) * job->block_size / (job->weights.type == UINT4 ? 2 : 1);
}

/* The address may lie outside its array. */
INLINE void prefetch(const void *base, int64_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)base + offset));
}

INLINE float as_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

INLINE uint32_t as_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* The nearest whole number, below 2**22. Unlike `lrintf`, every instruction set vectorises it. */
INLINE int32_t nearest(float value) { return as_bits(value + 0x1.8p23f) - as_bits(0x1.8p23f); }

#ifdef __aarch64__

union half {
    uint16_t bits;
    __fp16 value;
};

INLINE float from_float16(uint16_t half) { return (union half){.bits = half}.value; }
INLINE uint16_t to_float16(float value) { return (union half){.value = value}.bits; }

#else

INLINE float from_float16(uint16_t half) {
    uint32_t magnitude = (uint32_t)(half & 0x7fff) << 13, sign = (uint32_t)(half & 0x8000) << 16;
    uint32_t special = -(uint32_t)(magnitude >= 0x7c00 << 13) & 0x7f800000;
    return as_float(as_bits(as_float(magnitude) * 0x1p112f) | special | sign);
}

INLINE uint16_t to_float16(float value) {
    uint32_t bits = as_bits(value) & 0x7fffffff, sign = as_bits(value) >> 16 & 0x8000;
    if (bits >= as_bits(65520.0f)) return sign | (bits > 0x7f800000 ? 0x7e00 : 0x7c00);
    /* Beside 0.5, float32 has the spacing of float16's subnormal numbers. */
    if (bits < as_bits(0x1p-14f)) return sign | (as_bits(as_float(bits) + 0.5f) - as_bits(0.5f));
    return sign | (bits - (112u << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
}

#endif

INLINE uint16_t to_bfloat16(float value) {
    uint32_t bits = as_bits(value);
    if (value != value) return (bits >> 16 & 0x8000) | 0x7fc0;
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE float element_at(const char *data, enum element type, int64_t index) {
    switch (type) {
    case FLOAT32: return ((const float *)data)[index];
    case FLOAT16: return from_float16(((const uint16_t *)data)[index]);
    case BFLOAT16: return as_float((uint32_t)((const uint16_t *)data)[index] << 16);
    case UINT8: return (uint8_t)data[index];
    default: return (int8_t)data[index];
    }
}

INLINE float value_at(struct operand operand, int64_t index) {
    return element_at(*operand.data, operand.type, index);
}

/* `count` elements from `first` on, as floats. */
INLINE void widen(const char *data, enum element type, int64_t first, int64_t count, float *to) {
#define WIDEN(own)                                                                 \
    case own:                                                                      \
        for (int64_t i = 0; i < count; i++) to[i] = element_at(data, own, first + i); \
        break;
    switch (type) {
        WIDEN(FLOAT32) WIDEN(FLOAT16) WIDEN(BFLOAT16) WIDEN(UINT8) WIDEN(INT8)
    case UINT4: /* Whole bytes, since a block begins with one. */
        for (int64_t i = 0; i < how_many(count, 2); i++) {
            uint8_t both = data[first / 2 + i];
            to[2 * i] = both & 15;
            to[2 * i + 1] = both >> 4;
        }
    }
#undef WIDEN
}

/* The scale of a group, given the bits of its largest magnitude, and what to multiply it by.
   A group with an infinity or a NaN makes every product a NaN. */
INLINE float group_scale(uint32_t largest, float limit, float *factor) {
    bool is_finite = largest < 0x7f800000;
    *factor = is_finite && as_float(largest) > 0x1p-112f ? limit / as_float(largest) : 0;
    return is_finite ? as_float(largest) / limit : NAN;
}

/* A group of one of the tile's rows. If the row ends within it, it is a copy in `padded`. */
INLINE const float *group_values(const struct tile *tile, int64_t row, int64_t group,
                                 float padded[GROUP]) {
    int64_t depth = tile->job->depth, left = depth - group * GROUP;
    const float *x = (const float *)*tile->job->x.data + (tile->row + row) * depth + group * GROUP;
    if (left >= GROUP) return x;
    memset(padded, 0, GROUP * sizeof *x);
    return memcpy(padded, x, left * sizeof *x);
}

/* Where a row of the tile has its result for this column. int32 is as wide as float. */
INLINE float *result_at(const struct tile *tile, int64_t row, int64_t column) {
    return (float *)*tile->job->out.data + (tile->row + row) * tile->job->columns + column;
}

/* The order in which a kernel takes a tile's columns, a few at each step. */
struct walk {
    int64_t first, last, steps, step_stride, lane_stride;
};

/* Few rows wait for memory, which serves a few long streams twice as fast as many short ones. So
   each lane then gets a range of the columns. An odd length keeps the lanes' cache lines apart. */
INLINE struct walk walk_over(const struct tile *tile, int lanes) {
    int64_t steps = how_many(tile->end_column - tile->column, lanes);
    if (tile->rows > STREAMING_ROWS)
        return (struct walk){tile->column, tile->end_column - 1, steps, lanes, 1};
    steps |= steps > 32;
    return (struct walk){tile->column, tile->end_column - 1, steps, 1, steps};
}

/* The last column stands in for those past it. */
INLINE void columns_at(const struct walk *walk, int64_t step, int lanes, int64_t *columns) {
    int64_t first = walk->first + step * walk->step_stride;
    for (int i = 0; i < lanes; i++) columns[i] = least(first + i * walk->lane_stride, walk->last);
}

/* `totals` has a result for each row and lane. */
INLINE void store_columns(const struct tile *tile, int lanes, const int64_t *columns,
                          const float *totals) {
    int64_t stride = tile->job->columns, rows = tile->rows;
    float *out = result_at(tile, 0, 0);
    bool are_neighbours = true;
    for (int i = 1; i < lanes; i++) are_neighbours &= columns[i] == columns[0] + i;
    for (int64_t row = 0; row < rows; row++, out += stride, totals += lanes)
        if (are_neighbours) {
            memcpy(out + columns[0], totals, lanes * sizeof *out);
            prefetch(out + columns[0], 127);
        } else {
            for (int i = 0; i < lanes; i++) out[columns[i]] = totals[i];
        }
}

#endif
