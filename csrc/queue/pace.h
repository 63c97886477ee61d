/* How long a waiter spins before it sleeps.
 *
 * Spinning answers sooner than sleeping, but burns the processor. So a waiter spins only on credit, which traffic
 * earns at less than what it would cost through a pipe. All accesses are relaxed: these are hints. */
#ifndef SHMRING_PACE_H
#define SHMRING_PACE_H

#include "queue/handle.h"

/* Whether this process has put, to any queue, since it last waited for a message. */
extern _Atomic bool shmring_has_put;

static inline void shmring_note_put(void) { SET_RELAXED(shmring_has_put, true); }

/* Returns the time to spin for. `bytes` is the end's running total. */
int64_t shmring_pace_begin(struct shmring_pace *pace, uint64_t bytes, bool expects_message);
/* Call it now and then while spinning, with the time spent so far. Returns false if other work wants the processor,
 * and the waiter should sleep. */
bool shmring_pace_may_spin(int64_t spun, int64_t now);
/* `seen` is how many times over the goal was met. */
void shmring_pace_end(struct shmring_pace *pace, int64_t spun, uint64_t seen, uint64_t maxsize);

#endif
