/* Choosing a job's kernel, and sharing its work among threads. */
#include "narrow.h"

#include <stdlib.h>

/* Waking a thread takes about as long as reading this many weights. */
#define THREAD_WORK 131072
/* Tiles begin at a multiple of what the kernels take at once. */
#define ROW_STEP 12
#define COLUMN_STEP 96

#ifdef AVX2
#include <cpuid.h>

int64_t gs_instruction_set(void) {
    unsigned a, b, features = 0, d;
    __get_cpuid(1, &a, &b, &features, &d);
    bool has_all = __builtin_cpu_supports("avx2") && features & bit_FMA && features & bit_F16C;
    return has_all ? VECTOR : PORTABLE;
}
#define HAS_VECTOR
#else
int64_t gs_instruction_set(void) { return PORTABLE; }
#endif

static kernel *const KERNELS[][4] = {
    [PORTABLE] = {portable_dots, portable_panels, portable_blocks, portable_integers},
#ifdef HAS_VECTOR
    [VECTOR] = {vector_dots, vector_panels, vector_blocks, vector_integers},
#endif
};

struct tiling {
    const struct job *job;
    int64_t rows, columns, across, count;
    bool has_small_weights;
    _Atomic bool has_failed;
};

static void run_tile(void *shared, int64_t part) {
    struct tiling *tiling = shared;
    const struct job *job = tiling->job;
    part = tiling->count - 1 - part; /* Memory is read fastest in ascending order. */
    struct tile tile = {job, .row = part / tiling->across * tiling->rows,
                        .column = part % tiling->across * tiling->columns};
    tile.has_small_weights = tiling->has_small_weights;
    tile.rows = least(tiling->rows, job->rows - tile.row);
    tile.end_column = least(tile.column + tiling->columns, job->columns);
    int64_t floats = (tile.rows + SPARE_ROWS) * scratch_stride(job);
    char *memory = malloc((floats + (job->method == DOTS) * SPAN_FLOATS) * sizeof(float) + 64);
    if (!memory) {
        tiling->has_failed = true;
        return;
    }
    tile.scratch = memory + (-(uintptr_t)memory & 63);
    KERNELS[job->instruction_set][job->method](&tile);
    free(memory);
}

/* The length of each of about `count` equal pieces, as a multiple of `step`. */
static int64_t piece_length(int64_t length, int64_t count, int64_t step) {
    return how_many(how_many(length, count), step) * step;
}

bool gs_multiply(const struct job *job) {
    if (!job->rows || !job->columns) return true;
    if (!job->depth)
        return memset(*job->out.data, 0, job->rows * job->columns * size_of(job->out.type));
    int64_t work = job->depth * job->columns * how_many(job->rows, 4);
    int64_t threads = least(job->threads, work / THREAD_WORK);
    struct tiling tiling = {job, piece_length(job->rows, how_many(job->rows, TILE_ROWS), ROW_STEP)};
    int64_t down = how_many(job->rows, tiling.rows);
    /* Several tiles for each thread, so that a late one holds the others up only a little. */
    int64_t each = job->rows > STREAMING_ROWS ? 4 : 2;
    int64_t across = threads < 2 ? 1 : how_many(each * threads, down);
    tiling.columns = piece_length(job->columns, across, COLUMN_STEP);
    tiling.across = how_many(job->columns, tiling.columns);
    tiling.count = down * tiling.across;
#ifdef AVX2
    /* For few rows, looking at the weights would cost more than it could save. */
    tiling.has_small_weights = job->method == INTEGERS && job->instruction_set == VECTOR &&
                               job->rows > ROW_STEP && has_small_weights(job);
#endif
    run_parts(run_tile, &tiling, tiling.count, threads);
    return !tiling.has_failed;
}

bool gs_convert(const struct job *job) {
    const char *from = *job->x.data;
    char *to = *job->out.data;
    int64_t count = job->depth, done = 0;
#ifdef HAS_VECTOR
    if (job->instruction_set == VECTOR)
        vector_convert(from, job->x.type, to, job->out.type, done = count / 8 * 8);
#endif
    if (job->out.type == FLOAT32) {
        widen(from, job->x.type, done, count - done, (float *)to + done);
    } else if (job->out.type == FLOAT16) {
        for (; done < count; done++) ((uint16_t *)to)[done] = to_float16(((float *)from)[done]);
    } else {
        for (; done < count; done++) ((uint16_t *)to)[done] = to_bfloat16(((float *)from)[done]);
    }
    return true;
}
