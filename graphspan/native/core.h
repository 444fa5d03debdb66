/* What the native core's files share. `library.py` has the same layouts and numbers. */
#ifndef GRAPHSPAN_CORE_H
#define GRAPHSPAN_CORE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Raised with every change to a layout or a number here, so that an old build is not used. */
#define LAYOUT_VERSION 10

#define EXPORT __attribute__((visibility("default")))

/* Inner loops */

/* As NumPy's strided loops: the operands are the inputs and then the output. */
typedef int (*inner_loop)(void *context, char *const *operands, const int64_t *lengths,
                          const int64_t *strides, void *auxiliary);

/* A total has this many running results. Element i of a row goes to number i % LANES. */
#define LANES 16

/* Waiting */

/* How well polling has gone. */
struct spinner {
    int64_t backoff;
    int64_t waits_to_skip;
};

enum status {
    RUNNING,
    FINISHED,
    PAUSED,    /* Its time is up. */
    CALLING,   /* The caller has to carry out the last instruction. */
    WAKING,    /* The caller has to wake the other end of the last instruction's ring, or flush. */
    SLEEPING,  /* It can go on once it has been woken. */
};

int64_t now_ns(void);
/* Returns whether `is_ready` came true in time. It `is_cheap` if it only reads memory. */
bool spin(struct spinner *spinner, bool (*is_ready)(void *), void *argument, bool is_cheap,
          int64_t patience_ns);

/* FIFOs */

/* One end, which any thread may use. Without `records` it is closed. */
struct fifo {
    _Atomic int64_t is_locked;
    struct records *records;
    int64_t socket, is_shared, known_tail;
    struct spinner spinner;
    /* Of the elements that have been posted. */
    int64_t sent_bytes;
};

/* What the tensors of one edge have in common. The label is the same bytes at both ends.
   Its first `key_size` name the edge, and the others the dtype and the shape. */
struct parcel {
    struct fifo *fifo;
    const char *label;
    int64_t key_size, label_size, nbytes;
};

/* The size of a `struct records`, which begins as zeros. */
EXPORT int64_t gs_fifo_bytes(void);
EXPORT void gs_fifo_connect(struct fifo *fifo, struct records *records, int socket, bool is_shared);
/* CALLING if it is refused, and WAKING if it needs a flush. With `more`, the caller owes one. */
EXPORT int gs_post(const struct parcel *parcel, int64_t step, int64_t iteration,
                   const char *elements, bool more);
/* Returns whether the socket has taken everything. */
EXPORT bool gs_fifo_flush(struct fifo *fifo);
/* Returns whether the tensor came in time, and has been copied to `elements`. */
EXPORT bool gs_take(const struct parcel *parcel, int64_t step, int64_t iteration, char *elements,
                    int64_t patience_ns);
/* Have the next record make the socket readable. Returns false if one is there already. */
EXPORT bool gs_fifo_arm(struct fifo *fifo);
/* Move the oldest record to `copy`, and return its size, or 0 if there is none. */
EXPORT int64_t gs_fifo_pop(struct fifo *fifo, char *copy);

/* Rings */

#define RING_DEPTH 2
/* Without a ring, the caller sends a block this large from where it lies, and reclaims it. */
#define LENT_BYTES 262144

/* One end of an edge, in memory that only this end writes. */
struct port {
    /* How many messages it has sent, or if it receives, how many it is done with. */
    _Alignas(64) _Atomic int64_t count;
    /* Where the latest messages lie in the sender's memory. */
    int64_t offsets[RING_DEPTH];
    /* It sleeps until the other end's count is this. Rarely written, so cheap to look at. */
    _Alignas(64) _Atomic int64_t awaited;
    int64_t edge;
};

/* An edge as one process sees it. Without a `peer` it goes by a FIFO, if it has a `parcel`. */
struct ring {
    struct port *own;
    struct port *peer;
    char *senders_memory;
    int64_t received;
    const struct parcel *parcel;
    int64_t more;
};

enum status ring_send(struct ring *ring, struct spinner *spinner, const char *message);
enum status ring_receive(struct ring *ring, struct spinner *spinner, char **message);
enum status ring_release(struct ring *ring);
enum status ring_reclaim(struct ring *ring, struct spinner *spinner, const char *block,
                         int64_t size);

/* Threads */

/* Call `run` for each part, from the last to the first, on up to so many threads. */
void run_parts(void (*run)(void *job, int64_t part), void *job, int64_t parts, int64_t threads);

/* Programs */

enum opcode {
    NEST,         /* a: where its `struct nest` begins among the words; b: its work */
    PRODUCT,      /* a: where its `struct product` begins; b: its work */
    JUMP,         /* to a */
    JUMP_UNLESS,  /* to a, unless the bool at offset c of slot b is true */
    JUMP_BETWEEN, /* to a, except in every b-th iteration */
    REPEAT,       /* Begin the next iteration, at a. */
    SWAP,         /* slots a and b */
    SEND,         /* on ring a, what lies at offset c of slot b */
    RECEIVE,      /* from ring a, and point slot b at it */
    RELEASE,      /* what has been received from ring a */
    RECLAIM,      /* Wait until ring a's receiver reads none of the c bytes of slot b. */
    JOB,          /* a: where its `struct kernel_call` begins; b: its work. Skips the next, a CALL,
                     unless it fails. */
    CALL,
    FINISH,
};

struct instruction {
    int64_t opcode, a, b, c;
};

#define MAX_RANK 8

struct step {
    inner_loop function;
    void *context, *auxiliary;
    int64_t operand_count;
};

/* Loops over tiles of a box, and the steps that run on each tile. */
struct nest {
    /* If set, machine code that does it all and gives the same bits. It can be set at any time. */
    void (*_Atomic compiled)(char *const *operands);
    /* It is done for so many boxes of one shape, in any order. */
    int64_t parts;
    int64_t rank, counts[MAX_RANK];
    /* Along this one of the loops, rows of `length` are cut into tiles of `width`. */
    int64_t tile_axis, length, width;
    int64_t step_count, operand_count;
    /* Then the steps. Then rows with a word for each operand of each step: its slot, its offset,
       how far it moves for each part, its stride within a tile, and how far it moves when each of
       the loops advances. */
    struct step steps[];
};

/* A call of NumPy's loop for matmul. */
struct product {
    struct step step;
    int64_t slots[3], offsets[3], lengths[4], strides[9];
};

/* A call of one of the core's own kernels, which takes a job of `word_count` words. */
struct kernel_call {
    bool (*function)(const void *job);
    /* The word at `threads` gets their number. */
    int64_t word_count, threads, operand_count;
    /* For each operand: its slot, its offset, and which word points at its address. Then the job. */
    int64_t rest[];
};

/* One run of a program. */
struct machine {
    const struct instruction *instructions;
    int64_t *words;
    /* The address of each buffer. */
    char **slots;
    struct ring *rings;
    int64_t threads, next, iteration;
    /* Large nests go forwards and backwards in turn: each begins with what is still in the cache. */
    int64_t goes_backwards;
    struct spinner spinner;
    /* For FIFOs: the step's id, and how long a RECEIVE polls. */
    int64_t step, patience_ns;
};

EXPORT int64_t gs_layout_version(void);
/* Go on for about `slice_ns` at most. Never sleeps. */
EXPORT int gs_run(struct machine *machine, int64_t slice_ns);
/* One of the loops that NumPy does not offer, or NULL. */
EXPORT inner_loop gs_inner_loop(const char *name);

#endif
