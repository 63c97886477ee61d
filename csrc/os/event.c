#define _GNU_SOURCE
#include "os/event.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "os/kill_point.h"

#define SECOND INT64_C(1000000000)

static int64_t read_clock(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

int64_t shmring_now(void) { return read_clock(CLOCK_MONOTONIC); }

int64_t shmring_coarse_now(void) { return read_clock(CLOCK_MONOTONIC_COARSE); }

int shmring_current_cpu(void) { return sched_getcpu(); }

void shmring_yield(void) { sched_yield(); }

uint32_t shmring_event_arm(shmring_event *event)
{
    uint32_t ticket = atomic_fetch_or_explicit(event, 1, memory_order_relaxed) | 1;
    shmring_wake_fence(); /* WAKE, the sleeper's half */
    KILL_POINT("armed");
    return ticket;
}

void shmring_event_sleep(shmring_event *event, uint32_t ticket, int64_t nanoseconds)
{
    struct timespec limit = {nanoseconds / SECOND, nanoseconds % SECOND};
    syscall(SYS_futex, event, FUTEX_WAIT, ticket, &limit, NULL, 0);
}

void shmring_event_wake(shmring_event *event)
{
    /* Adding one clears the flag and voids every ticket. Whoever wins the exchange makes the call.
     * Relaxed: sleepers check their condition again, with its own ordering. */
    uint32_t armed = RELAXED(*event);
    if (armed & 1 &&
        atomic_compare_exchange_strong_explicit(event, &armed, armed + 1, memory_order_relaxed, memory_order_relaxed)) {
        KILL_POINT("waking");
        syscall(SYS_futex, event, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    }
}
