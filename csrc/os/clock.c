#define _GNU_SOURCE
#include "os/clock.h"

#include <sched.h>
#include <time.h>

static int64_t read_clock(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * SHMRING_SECOND + time.tv_nsec;
}

int64_t shmring_now(void) { return read_clock(CLOCK_MONOTONIC); }

int64_t shmring_coarse_now(void) { return read_clock(CLOCK_MONOTONIC_COARSE); }

int shmring_current_cpu(void) { return sched_getcpu(); }

void shmring_yield(void) { sched_yield(); }
