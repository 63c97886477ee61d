/* Clocks, sleeping and waking. With segment.c, all that is particular to Linux. */
#ifndef SHMRING_SYNC_H
#define SHMRING_SYNC_H

#include <stdbool.h>

#include "queue/layout.h"

#define SHMRING_MICROSECOND INT64_C(1000)
#define SHMRING_MILLISECOND INT64_C(1000000)

int64_t shmring_now(void);
/* Several times cheaper, and up to a scheduler tick behind. */
int64_t shmring_coarse_now(void);
int shmring_current_cpu(void);
void shmring_yield(void);

static inline void shmring_pause(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* WAKE: a sleeper arms the event, fences, and checks its condition; a waker changes the condition,
 * fences, and checks the event. One of the two must see the other's store. */
static inline void shmring_wake_fence(void) { atomic_thread_fence(memory_order_seq_cst); }

/* Relaxed: ordered by the caller's WAKE fence. */
static inline bool shmring_event_is_armed(shmring_event *event) { return RELAXED(*event) & 1; }

/* Returns the ticket to sleep with. */
uint32_t shmring_event_arm(shmring_event *event);
/* Ends at a wake-up since the ticket was drawn, at a signal, or when the time is up. */
void shmring_event_sleep(shmring_event *event, uint32_t ticket, int64_t nanoseconds);
/* Wakes every sleeper, if there is one. Call it after the WAKE fence. */
void shmring_event_wake(shmring_event *event);

#endif
