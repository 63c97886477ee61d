/* Sleeping until another process changes something. A sleeper calls enter, checks its condition, sleeps,
 * calls leave, and checks its condition again.
 *
 * A wake-up disarms the event, so later wakers make no system call until a sleeper has left and armed it
 * again for the others. A sleeper that then finds more than it will use must wake the next one. */
#ifndef SHMRING_EVENT_H
#define SHMRING_EVENT_H

#include "os/atomics.h"

/* It lives in shared memory, and starts as all zeros. */
struct shmring_event {
    _Atomic uint32_t word;     /* bit 0 arms it, and the rest counts wake-ups */
    _Atomic uint32_t sleepers; /* those killed in their sleep still count, which costs only time */
};

/* WAKE: a sleeper arms the event, fences, and checks its condition; a waker changes the condition,
 * fences, and checks the event. One of the two must see the other's store. */
static inline void shmring_wake_fence(void) { atomic_thread_fence(memory_order_seq_cst); }

/* Relaxed: the caller's WAKE fence orders it. */
static inline bool shmring_event_is_armed(struct shmring_event *event) { return RELAXED(event->word) & 1; }

/* Returns the ticket to sleep with. */
uint32_t shmring_event_enter(struct shmring_event *event);
/* Returns at a wake-up since the ticket was drawn, at a signal, or when the time is up. */
void shmring_event_sleep(struct shmring_event *event, uint32_t ticket, int64_t nanoseconds);
void shmring_event_leave(struct shmring_event *event);

/* These two do nothing unless the event is armed. Call them after the WAKE fence. */
void shmring_event_wake_one(struct shmring_event *event);
void shmring_event_wake_all(struct shmring_event *event);
/* Wakes every sleeper, also while a single wake-up has the event disarmed. It includes the WAKE fence. */
void shmring_event_interrupt(struct shmring_event *event);

#endif
