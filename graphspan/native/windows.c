/* Copying float32 between a dense matrix and a view of sliding windows, whose rows are too short
   for NumPy to be quick. `windows.py` calls these. */
#include "core.h"

/* Element [row][run * length + i] of the matrix is at `rows[row] + runs[run] + i` in the view. */
struct windows {
    const int64_t *rows, *runs;
    int64_t row_count, run_count, length;
};

static inline __attribute__((always_inline)) void
move(struct windows own, float *view, float *matrix, int64_t length, bool adds) {
    for (int64_t row = 0; row < own.row_count; row++) {
        float *start = view + own.rows[row];
#pragma GCC unroll 4
        for (int64_t run = 0; run < own.run_count; run++, matrix += length) {
            float *at = start + own.runs[run], values[8];
            for (int64_t i = 0; i < length; i++) values[i] = adds ? at[i] + matrix[i] : at[i];
            for (int64_t i = 0; i < length; i++) (adds ? at : matrix)[i] = values[i];
        }
    }
}

/* Fill the matrix from the view, or if it `adds`, add it to the view, whose elements may repeat. */
EXPORT void gs_move_windows(const struct windows *own, float *view, float *matrix, bool adds) {
#define MOVE(length) \
    adds ? move(*own, view, matrix, length, true) : move(*own, view, matrix, length, false)
    switch (own->length) {
    case 8: MOVE(8); break;
    case 4: MOVE(4); break;
    case 2: MOVE(2); break;
    default: MOVE(1);
    }
}
