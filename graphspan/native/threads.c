/* The process's helper threads. They take parts of one job at a time, beside its owner. */
#define _POSIX_C_SOURCE 200809L
#include "core.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>

/* The next pass mostly follows within this time. After it, a helper sleeps. */
#define SPIN_NS 200000

static struct {
    _Atomic bool is_owned;
    /* The owner sets these while no part is unclaimed or running. */
    void (*run)(void *job, int64_t part);
    void *job;
    int64_t helpers;
    _Atomic int64_t wanted_helpers, unclaimed, unfinished, sleepers;
    sem_t wake_up;
} pool;

static bool run_one_part(void) {
    int64_t left = atomic_load(&pool.unclaimed);
    while (left > 0)
        if (atomic_compare_exchange_weak(&pool.unclaimed, &left, left - 1)) {
            pool.run(pool.job, left - 1);
            atomic_fetch_sub(&pool.unfinished, 1);
            return true;
        }
    return false;
}

/* A helper that goes to sleep just as a job begins misses only that job. */
static void *help(void *number) {
    for (int64_t until = now_ns() + SPIN_NS;;) {
        if ((intptr_t)number < atomic_load(&pool.wanted_helpers) && run_one_part()) {
            until = now_ns() + SPIN_NS;
        } else if (now_ns() < until) {
            sched_yield();
        } else {
            atomic_fetch_add(&pool.sleepers, 1);
            sem_wait(&pool.wake_up);
            until = now_ns() + SPIN_NS;
        }
    }
    return NULL;
}

/* If the system refuses a thread, the others do its share. */
static void start_helpers(int64_t count) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (!pool.helpers) sem_init(&pool.wake_up, 0, 0);
    for (pthread_t thread; pool.helpers < count; pool.helpers++) {
        if (pthread_create(&thread, NULL, help, (void *)(intptr_t)pool.helpers)) break;
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void run_parts(void (*run)(void *job, int64_t part), void *job, int64_t parts, int64_t threads) {
    if (threads < 2 || atomic_exchange(&pool.is_owned, true)) {
        while (parts--) run(job, parts);
        return;
    }
    int64_t helpers = (threads < parts ? threads : parts) - 1;
    if (pool.helpers < helpers) start_helpers(helpers);
    pool.run = run;
    pool.job = job;
    atomic_store(&pool.wanted_helpers, helpers);
    atomic_store(&pool.unfinished, parts);
    atomic_store(&pool.unclaimed, parts);
    for (int64_t n = atomic_exchange(&pool.sleepers, 0); n > 0; n--) sem_post(&pool.wake_up);
    while (atomic_load(&pool.unfinished))
        if (!run_one_part()) sched_yield();
    atomic_store(&pool.is_owned, false);
}
