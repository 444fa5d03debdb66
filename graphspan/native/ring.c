/* An edge between two partitions of one host. Its messages stay in the sender's memory.

   Each end writes only its own port. One that goes to sleep stores the count that it awaits and
   then looks at the other's count; one that counts stores that and then looks at what is awaited.
   All four accesses are sequentially consistent, so at least one end sees the other's store. */
#include "core.h"

#define PATIENCE_NS 500000

struct goal {
    struct port *port;
    int64_t count;
};

static bool is_reached(void *argument) {
    const struct goal *goal = argument;
    return atomic_load(&goal->port->count) >= goal->count;
}

static int64_t own_count(struct ring *ring) {
    return atomic_load_explicit(&ring->own->count, memory_order_relaxed);
}

/* If this is false, the other end will ask for us to be woken. */
static bool await_count(struct ring *ring, struct spinner *spinner, int64_t count) {
    struct goal goal = {ring->peer, count};
    if (is_reached(&goal) || spin(spinner, is_reached, &goal, true, PATIENCE_NS)) return true;
    atomic_store(&ring->own->awaited, count);
    return is_reached(&goal);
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
    /* A control edge's offset leads nowhere, so this cannot be arithmetic on pointers. */
    const uintptr_t offset = ring->peer->offsets[ring->received++ % RING_DEPTH];
    *message = (char *)((uintptr_t)ring->senders_memory + offset);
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
