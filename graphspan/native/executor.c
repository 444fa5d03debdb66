/* Runs a flat list of instructions over preallocated buffers, until it needs its caller. */
#include "core.h"

#include <string.h>

/* Work is counted in elements. Looking at the clock costs as much as a hundred of them. */
#define WORK_BETWEEN_CHECKS 16384
#define INSTRUCTION_WORK 64

int64_t gs_layout_version(void) { return LAYOUT_VERSION; }

static void run_tile(const struct nest *nest, char *const *operands, const int64_t *strides,
                     int64_t length) {
    for (const struct step *step = nest->steps; step < nest->steps + nest->step_count; step++) {
        step->function(step->context, operands, &length, strides, step->auxiliary);
        operands += step->operand_count;
        strides += step->operand_count;
    }
}

struct job {
    struct nest *nest;
    char *const *slots;
    bool goes_backwards;
};

static void run_part(void *argument, int64_t number) {
    const struct job *job = argument;
    struct nest *nest = job->nest;
    const int64_t count = nest->operand_count;
    const int64_t part = job->goes_backwards ? number : nest->parts - 1 - number;
    const int64_t *slots = (const int64_t *)(nest->steps + nest->step_count);
    const int64_t *offsets = slots + count, *part_moves = offsets + count;
    const int64_t *strides = part_moves + count, *moves = strides + count;
    char *operands[count], *given[count];
    for (int64_t i = 0; i < count; i++)
        operands[i] = job->slots[slots[i]] + offsets[i] + part * part_moves[i];

    void (*compiled)(char *const *) = atomic_load_explicit(&nest->compiled, memory_order_acquire);
    if (compiled) {
        compiled(operands);
        return;
    }
    int64_t index[MAX_RANK] = {0};
    for (;;) {
        int64_t left = nest->length - index[nest->tile_axis] * nest->width;
        memcpy(given, operands, sizeof given); /* A loop may advance the pointers that it gets. */
        run_tile(nest, given, strides, left < nest->width ? left : nest->width);
        int64_t axis = nest->rank - 1;
        while (++index[axis] == nest->counts[axis]) {
            if (axis == 0) return;
            index[axis--] = 0;
        }
        for (int64_t i = 0; i < count; i++) operands[i] += moves[axis * count + i];
    }
}

static void run_nest(struct machine *machine, struct nest *nest) {
    struct job job = {nest, machine->slots, machine->goes_backwards};
    if (nest->parts == 1) {
        run_part(&job, 0);
    } else {
        run_parts(run_part, &job, nest->parts, machine->threads);
        machine->goes_backwards = !machine->goes_backwards;
    }
}

static void run_product(const struct product *product, char *const *slots) {
    const struct step *step = &product->step;
    char *operands[3];
    for (int i = 0; i < 3; i++) operands[i] = slots[product->slots[i]] + product->offsets[i];
    step->function(step->context, operands, product->lengths, product->strides, step->auxiliary);
}

static bool run_job(const struct kernel_call *call, const struct machine *machine) {
    char *operands[call->operand_count];
    int64_t job[call->word_count];
    memcpy(job, call->rest + 3 * call->operand_count, sizeof job);
    job[call->threads] = machine->threads;
    for (int64_t i = 0; i < call->operand_count; i++) {
        const int64_t *own = call->rest + 3 * i;
        operands[i] = machine->slots[own[0]] + own[1];
        job[own[2]] = (intptr_t)&operands[i];
    }
    return call->function(job);
}

static enum status transfer(struct machine *machine, struct instruction at) {
    struct ring *ring = &machine->rings[at.a];
    struct spinner *spinner = &machine->spinner;
    if (!ring->peer) {
        const int64_t step = machine->step, iteration = machine->iteration;
        if (ring->parcel && (at.opcode == SEND || at.opcode == RECEIVE)) {
            char *elements = ring->parcel->nbytes ? machine->slots[at.b] + at.c : NULL;
            if (at.opcode == SEND)
                return gs_post(ring->parcel, step, iteration, elements, ring->more);
            if (gs_take(ring->parcel, step, iteration, elements, machine->patience_ns))
                return RUNNING;
        }
        bool is_needless = at.opcode == RELEASE || (at.opcode == RECLAIM && at.c < LENT_BYTES);
        return is_needless ? RUNNING : CALLING;
    }
    switch (at.opcode) {
    case SEND: return ring_send(ring, spinner, machine->slots[at.b] + at.c);
    case RECEIVE: return ring_receive(ring, spinner, &machine->slots[at.b]);
    case RELEASE: return ring_release(ring);
    default: return ring_reclaim(ring, spinner, machine->slots[at.b], at.c);
    }
}

int gs_run(struct machine *machine, int64_t slice_ns) {
    const int64_t deadline = now_ns() + slice_ns;
    char **slots = machine->slots;
    for (int64_t work = 0;; work += INSTRUCTION_WORK) {
        if (work >= WORK_BETWEEN_CHECKS) {
            if (now_ns() > deadline) return PAUSED;
            work = 0;
        }
        const struct instruction at = machine->instructions[machine->next++];
        switch ((enum opcode)at.opcode) {
        case NEST:
            run_nest(machine, (struct nest *)(machine->words + at.a));
            work += at.b;
            break;
        case PRODUCT:
            run_product((const struct product *)(machine->words + at.a), slots);
            work += at.b;
            break;
        case JOB:
            machine->next += run_job((const struct kernel_call *)(machine->words + at.a), machine);
            work += at.b;
            break;
        case JUMP:
            machine->next = at.a;
            break;
        case JUMP_UNLESS:
            if (!slots[at.b][at.c]) machine->next = at.a;
            break;
        case JUMP_BETWEEN:
            if ((machine->iteration + 1) % at.b) machine->next = at.a;
            break;
        case REPEAT:
            machine->iteration++;
            machine->next = at.a;
            break;
        case SWAP: {
            char *first = slots[at.a];
            slots[at.a] = slots[at.b];
            slots[at.b] = first;
            break;
        }
        case SEND:
        case RECEIVE:
        case RELEASE:
        case RECLAIM: {
            enum status status = transfer(machine, at);
            if (status == SLEEPING) machine->next--;
            if (status != RUNNING) return status;
            /* It may have polled for a while. */
            work += WORK_BETWEEN_CHECKS / 16;
            break;
        }
        case CALL: return CALLING;
        case FINISH: return FINISHED;
        }
    }
}
