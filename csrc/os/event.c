/* Every access is relaxed: the WAKE fences order them, and sleepers check their condition again. */
#define _GNU_SOURCE
#include "os/event.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/kill_point.h"

static uint32_t arm(struct shmring_event *event)
{
    uint32_t ticket = atomic_fetch_or_explicit(&event->word, 1, memory_order_relaxed) | 1;
    shmring_wake_fence(); /* WAKE, the sleeper's half */
    KILL_POINT("armed");
    return ticket;
}

uint32_t shmring_event_enter(struct shmring_event *event)
{
    ADD_RELAXED(event->sleepers, 1);
    shmring_wake_fence(); /* WAKE: a sleeper that leaves after our ticket was voided must count us */
    return arm(event);
}

void shmring_event_sleep(struct shmring_event *event, uint32_t ticket, int64_t nanoseconds)
{
    struct timespec limit = {nanoseconds / SHMRING_SECOND, nanoseconds % SHMRING_SECOND};
    syscall(SYS_futex, &event->word, FUTEX_WAIT, ticket, &limit, NULL, 0);
}

void shmring_event_leave(struct shmring_event *event)
{
    KILL_POINT("woken");
    shmring_wake_fence(); /* WAKE, paired with the first fence of shmring_event_enter */
    if (ADD_RELAXED(event->sleepers, UINT32_MAX) > 1)
        arm(event);
}

static void wake(struct shmring_event *event, int count)
{
    KILL_POINT("waking");
    syscall(SYS_futex, &event->word, FUTEX_WAKE, count, NULL, NULL, 0);
}

/* Adding one clears the flag and voids every ticket. Only one of several wakers succeeds. */
static bool disarm(struct shmring_event *event)
{
    uint32_t word = RELAXED(event->word);
    return word & 1 && SWAP_RELAXED(event->word, word, word + 1);
}

void shmring_event_wake_one(struct shmring_event *event)
{
    if (disarm(event))
        wake(event, 1);
}

void shmring_event_wake_all(struct shmring_event *event)
{
    if (disarm(event))
        wake(event, INT_MAX);
}

void shmring_event_interrupt(struct shmring_event *event)
{
    shmring_wake_fence(); /* WAKE, the waker's half */
    if (RELAXED(event->sleepers)) {
        ADD_RELAXED(event->word, 2);
        wake(event, INT_MAX);
    }
}
