/* An edge between two partitions of one host. Its messages stay in the sender's memory.

   Each end writes only its own port. One that goes to sleep stores the count that it awaits and
   then looks at the other's count; one that counts stores that and then looks at what is awaited.
   All four accesses are sequentially consistent, so at least one end sees the other's store. */
#define _POSIX_C_SOURCE 200809L
#include "core.h"

#include <sched.h>
#include <time.h>

/* A peer that is running answers within these polls. After them, others may have the core. */
#define QUICK_POLLS 64
#define SPIN_NS 500000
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

static bool has_reached(struct port *port, int64_t count) {
    return atomic_load(&port->count) >= count;
}

static int64_t own_count(struct ring *ring) {
    return atomic_load_explicit(&ring->own->count, memory_order_relaxed);
}

/* Polls for as long as that keeps paying: long waits and a busy host soon turn it off. */
static bool spin(struct spinner *spinner, struct port *peer, int64_t count) {
    for (int poll = 0; poll < QUICK_POLLS; poll++) {
        if (has_reached(peer, count)) return true;
        relax();
    }
    if (spinner->waits_to_skip) {
        spinner->waits_to_skip--;
        return false;
    }
    for (int64_t until = now_ns() + SPIN_NS; !has_reached(peer, count);) {
        sched_yield();
        int64_t late_ns = now_ns() - until;
        if (late_ns > 0) {
            /* Far too late means that we gave way to long work, which a sleeper would preempt. */
            int64_t backoff = 2 * spinner->backoff + (late_ns < FAR_TOO_LATE_NS ? 1 : 4);
            spinner->waits_to_skip = spinner->backoff;
            spinner->backoff = backoff < MAX_BACKOFF ? backoff : MAX_BACKOFF;
            return false;
        }
    }
    spinner->backoff = spinner->backoff * 3 / 4;
    return true;
}

/* If this is false, the other end will ask for us to be woken. */
static bool await_count(struct ring *ring, struct spinner *spinner, int64_t count) {
    if (spin(spinner, ring->peer, count)) return true;
    atomic_store(&ring->own->awaited, count);
    return has_reached(ring->peer, count);
}

static enum status count_one(struct ring *ring) {
    int64_t count = own_count(ring) + 1;
    atomic_store(&ring->own->count, count);
    return atomic_load(&ring->peer->awaited) == count ? WAKING : RUNNING;
}

enum status ring_send(struct ring *ring, struct spinner *spinner, const char *message) {
    int64_t sent = own_count(ring);
    if (!await_count(ring, spinner, sent + 1 - RING_DEPTH)) return SLEEPING;
    ring->own->offsets[sent % RING_DEPTH] = message - ring->senders_memory;
    return count_one(ring);
}

enum status ring_receive(struct ring *ring, struct spinner *spinner, char **message) {
    if (!await_count(ring, spinner, ring->received + 1)) return SLEEPING;
    *message = ring->senders_memory + ring->peer->offsets[ring->received++ % RING_DEPTH];
    return RUNNING;
}

/* At most one message may have been received since the last call. */
enum status ring_release(struct ring *ring) {
    return own_count(ring) < ring->received ? count_one(ring) : RUNNING;
}

enum status ring_reclaim(struct ring *ring, struct spinner *spinner, const char *block,
                         int64_t size) {
    int64_t sent = own_count(ring), start = block - ring->senders_memory;
    for (int64_t count = sent; count > 0 && count > sent - RING_DEPTH; count--) {
        int64_t offset = ring->own->offsets[(count - 1) % RING_DEPTH];
        if (start <= offset && offset < start + size)
            return await_count(ring, spinner, count) ? RUNNING : SLEEPING;
    }
    return RUNNING;
}
