/* NumPy's uniform float32 from PCG64, bit for bit, without its two calls for each number. */
#include "core.h"

#define CHAINS 2

typedef unsigned __int128 wide;

static const wide MULTIPLIER = (wide)0x2360ed051fc65da4 << 64 | 0x4385df649fccf645;

/* The XSL-RR output function. */
static uint64_t output(wide state) {
    uint64_t folded = (uint64_t)(state >> 64) ^ (uint64_t)state, turn = state >> 122;
    return folded >> turn | folded << (-turn & 63);
}

/* `seed` is the four words that a `SeedSequence` gives the generator. `count` is a multiple of
   `2 * CHAINS`. */
EXPORT void gs_uniform(const uint64_t *seed, float *out, int64_t count) {
    wide increment = ((wide)seed[2] << 64 | seed[3]) << 1 | 1;
    wide state = (increment + ((wide)seed[0] << 64 | seed[1])) * MULTIPLIER + increment;
    /* Each chain takes several steps at once, so that no product waits for the one before it. */
    wide states[CHAINS], leap = 1, offset = 0;
    for (int chain = 0; chain < CHAINS; chain++) {
        states[chain] = state = state * MULTIPLIER + increment;
        leap *= MULTIPLIER;
        offset = offset * MULTIPLIER + increment;
    }
    int32_t *halves = (int32_t *)out;
    for (int64_t at = 0; at < count; at += 2 * CHAINS)
        for (int chain = 0; chain < CHAINS; chain++) {
            uint64_t bits = output(states[chain]);
            states[chain] = states[chain] * leap + offset;
            halves[at + 2 * chain] = (uint32_t)bits >> 8;
            halves[at + 2 * chain + 1] = bits >> 40;
        }
    for (int64_t at = 0; at < count; at++) out[at] = halves[at] * 0x1p-24f;
}
