/* Polling for as long as that keeps paying: long waits and a busy host soon turn it off. */
#define _POSIX_C_SOURCE 200809L
#include "core.h"

#include <sched.h>
#include <time.h>

/* A peer that is running answers within these polls. After them, others may have the core. */
#define QUICK_POLLS 64
#define FAR_TOO_LATE_NS 1000000
#define MAX_BACKOFF 255

int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

bool spin(struct spinner *spinner, bool (*is_ready)(void *), void *argument, bool is_cheap,
          int64_t patience_ns) {
    for (int poll = 0; is_cheap && poll < QUICK_POLLS; poll++) {
        if (is_ready(argument)) return true;
        relax();
    }
    if (spinner->waits_to_skip) {
        spinner->waits_to_skip--;
        return false;
    }
    const int64_t until = now_ns() + patience_ns;
    do {
        sched_yield();
        int64_t late_ns = now_ns() - until;
        if (late_ns > 0) {
            /* Far too late means that we gave way to long work, which a sleeper would preempt. */
            int64_t backoff = 2 * spinner->backoff + (late_ns < FAR_TOO_LATE_NS ? 1 : 4);
            spinner->waits_to_skip = spinner->backoff;
            spinner->backoff = backoff < MAX_BACKOFF ? backoff : MAX_BACKOFF;
            return is_ready(argument);
        }
    } while (!is_ready(argument));
    spinner->backoff = spinner->backoff * 3 / 4;
    return true;
}
