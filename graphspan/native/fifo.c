/* Small tensors from one task to another, which the partition that needs them takes itself.

   On one host the records lie in memory that both ends map, and the socket only wakes the receiver.
   A receiver that sleeps sets `is_armed` and then looks at `head`; the sender stores `head` and then
   looks at `is_armed`. All four accesses are sequentially consistent, so one sees the other's store.

   Between hosts each end has memory of its own, and the records go through the socket. */
#define _DEFAULT_SOURCE
#include "core.h"

#include <sched.h>
#include <string.h>
#include <sys/socket.h>

#define CAPACITY 131072
#define MAX_RECORD 36864
/* A tensor that is not among the first so many is left to the event loop. */
#define MAX_SEARCHED 32

/* Its label follows, then its elements, and then padding up to a cache line. */
struct record {
    int64_t step, iteration;
    uint16_t label_size, nbytes;
    uint32_t is_taken;
};

struct records {
    /* How many bytes have been added, and how many of those are done with. */
    _Alignas(64) _Atomic int64_t head;
    _Alignas(64) _Atomic int64_t tail;
    _Alignas(64) _Atomic int64_t is_armed;
    /* The last record runs on past the capacity, so that each is in one piece. */
    _Alignas(64) char bytes[CAPACITY + MAX_RECORD];
};

int64_t gs_fifo_bytes(void) { return sizeof(struct records); }

static bool try_lock(struct fifo *fifo) {
    return !atomic_exchange_explicit(&fifo->is_locked, 1, memory_order_acquire);
}

static void lock(struct fifo *fifo) {
    while (!try_lock(fifo)) sched_yield();
}

static void unlock(struct fifo *fifo) {
    atomic_store_explicit(&fifo->is_locked, 0, memory_order_release);
}

void gs_fifo_connect(struct fifo *fifo, struct records *records, int socket, bool is_shared) {
    lock(fifo);
    fifo->records = records;
    fifo->socket = socket;
    fifo->is_shared = is_shared;
    fifo->known_tail = 0;
    unlock(fifo);
}

static int64_t record_size(int64_t label_size, int64_t nbytes) {
    return ((int64_t)sizeof(struct record) + label_size + nbytes + 63) & ~63;
}

static int64_t size_of(const struct record *record) {
    return record_size(record->label_size, record->nbytes);
}

static struct record *record_at(struct records *records, int64_t position) {
    return (struct record *)(records->bytes + (uint64_t)position % CAPACITY);
}

/* For records that are not shared: move what is left to the front, and return its length. */
static int64_t compact(struct records *records) {
    const int64_t tail = records->tail, left = records->head - tail;
    if (tail) {
        memmove(records->bytes, records->bytes + tail, left);
        records->tail = 0;
        records->head = left;
    }
    return left;
}

/* Sending */

/* Returns whether nothing is left. The event loop sees to a socket that has failed. */
static bool flush(struct fifo *fifo) {
    struct records *records = fifo->records;
    if (!records || fifo->is_shared || records->tail == records->head) return true;
    const int64_t sent = send(fifo->socket, records->bytes + records->tail,
                              records->head - records->tail, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent > 0) records->tail += sent;
    return records->tail == records->head;
}

bool gs_fifo_flush(struct fifo *fifo) {
    lock(fifo);
    const bool is_done = flush(fifo);
    unlock(fifo);
    return is_done;
}

static bool has_room(struct fifo *fifo, int64_t size) {
    struct records *records = fifo->records;
    if (!records || size > MAX_RECORD) return false;
    if (!fifo->is_shared) return compact(records) + size <= CAPACITY;
    /* The receiver keeps writing its count, so that is slow to read. */
    if (records->head + size > fifo->known_tail + CAPACITY) fifo->known_tail = records->tail;
    return records->head + size <= fifo->known_tail + CAPACITY;
}

int gs_post(const struct parcel *parcel, int64_t step, int64_t iteration, const char *elements,
            bool more) {
    struct fifo *fifo = parcel->fifo;
    const int64_t size = record_size(parcel->label_size, parcel->nbytes);
    enum status status = CALLING;
    lock(fifo);
    if (has_room(fifo, size)) {
        struct records *records = fifo->records;
        const int64_t head = records->head;
        struct record *record = record_at(records, head);
        char *label = (char *)(record + 1);
        *record = (struct record){step, iteration, parcel->label_size, parcel->nbytes, false};
        memcpy(label, parcel->label, parcel->label_size);
        if (parcel->nbytes) memcpy(label + parcel->label_size, elements, parcel->nbytes);
        fifo->sent_bytes += parcel->nbytes;
        records->head = head + size;
        if (records->is_armed && atomic_exchange(&records->is_armed, 0))
            send(fifo->socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
        status = more || flush(fifo) ? RUNNING : WAKING;
    }
    unlock(fifo);
    return status;
}

/* Receiving */

/* NULL unless all of it has come. */
static struct record *complete_record(struct records *records, int64_t position) {
    const int64_t left = records->head - position;
    if (left < (int64_t)sizeof(struct record)) return NULL;
    struct record *record = record_at(records, position);
    return size_of(record) <= left && size_of(record) <= MAX_RECORD ? record : NULL;
}

/* Returns whether anything came. */
static bool refill(struct fifo *fifo) {
    if (fifo->is_shared) return false;
    struct records *records = fifo->records;
    const int64_t head = compact(records);
    const int64_t count = recv(fifo->socket, records->bytes + head, CAPACITY - head, MSG_DONTWAIT);
    if (count > 0) records->head = head + count;
    return count > 0;
}

static void discard(struct records *records, struct record *record) {
    int64_t tail = records->tail;
    if (record != record_at(records, tail)) {
        record->is_taken = true;
        return;
    }
    do tail += size_of(record);
    while ((record = complete_record(records, tail)) && record->is_taken);
    atomic_store_explicit(&records->tail, tail, memory_order_release);
}

struct search {
    const struct parcel *parcel;
    int64_t step, iteration;
    struct record *found;
};

static bool is_wanted(const struct record *record, const struct search *search) {
    const struct parcel *parcel = search->parcel;
    return record->step == search->step && record->iteration == search->iteration &&
           record->label_size >= parcel->key_size &&
           !memcmp(record + 1, parcel->label, parcel->key_size);
}

static bool is_as_expected(const struct record *record, const struct parcel *parcel) {
    return record->label_size == parcel->label_size && record->nbytes == parcel->nbytes &&
           !memcmp(record + 1, parcel->label, parcel->label_size);
}

/* Returns whether there is no use in looking again. */
static bool look(void *argument) {
    struct search *search = argument;
    struct fifo *fifo = search->parcel->fifo;
    do {
        int64_t position = fifo->records->tail, count = 0;
        for (struct record *record; (record = complete_record(fifo->records, position));) {
            if (is_wanted(record, search)) {
                if (is_as_expected(record, search->parcel)) search->found = record;
                return true;
            }
            if (++count == MAX_SEARCHED) return true;
            position += size_of(record);
        }
    } while (refill(fifo));
    return false;
}

bool gs_take(const struct parcel *parcel, int64_t step, int64_t iteration, char *elements,
             int64_t patience_ns) {
    struct fifo *fifo = parcel->fifo;
    struct search search = {parcel, step, iteration, NULL};
    if (!try_lock(fifo)) return false;
    if (fifo->records && !look(&search) && patience_ns)
        spin(&fifo->spinner, look, &search, fifo->is_shared, patience_ns);
    if (search.found) {
        const char *label = (char *)(search.found + 1);
        if (parcel->nbytes) memcpy(elements, label + parcel->label_size, parcel->nbytes);
        discard(fifo->records, search.found);
    }
    unlock(fifo);
    return search.found;
}

bool gs_fifo_arm(struct fifo *fifo) {
    lock(fifo);
    struct records *records = fifo->records;
    if (records && fifo->is_shared) records->is_armed = true;
    const bool is_empty = !records || !complete_record(records, records->tail);
    unlock(fifo);
    return is_empty;
}

int64_t gs_fifo_pop(struct fifo *fifo, char *copy) {
    int64_t size = 0;
    lock(fifo);
    struct records *records = fifo->records;
    if (records) {
        struct record *record;
        while (!(record = complete_record(records, records->tail)) && refill(fifo)) continue;
        if (record) {
            memcpy(copy, record, size = size_of(record));
            discard(records, record);
        }
    }
    unlock(fifo);
    return size;
}
