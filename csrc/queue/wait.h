/* Waiting, up to a deadline, until a call in ring.h is worth repeating. A waiter holds nothing that others
 * need, so it may die or be cancelled at any point. */
#ifndef SHMRING_WAIT_H
#define SHMRING_WAIT_H

#include "os/clock.h"
#include "queue/turns.h"

/* A locked end is neither full nor empty, so even a call that must not block waits this long for its holder. */
#define SHMRING_LOCK_GRACE (250 * SHMRING_MILLISECOND)

/* One call's waits. */
struct shmring_waiter {
    double timeout;    /* in seconds, from the first wait on; it may be infinite */
    uint64_t slots;    /* the room that a put needs, or 0 for a get */
    bool has_no_grace; /* do not wait even for a lock */
    bool is_watching;  /* it will not use what it waits for at once, so others should be woken too */
    bool has_waited;   /* the fields below are unset until then */

    bool is_locked_out, is_counted, has_slept;
    int64_t deadline, lock_deadline;
    struct shmring_turn turn;
};

static inline void shmring_waiter_init(struct shmring_waiter *waiter, double timeout, uint64_t slots)
{
    waiter->timeout = timeout;
    waiter->slots = slots;
    waiter->has_no_grace = waiter->is_watching = waiter->has_waited = false;
}

/* `status` is -EAGAIN or -EBUSY. Returns false if the call's time is up. It does not block. */
bool shmring_may_wait(struct shmring_queue *queue, struct shmring_waiter *waiter, int status);
/* After that: returns whether the call is worth repeating. It gives up at the deadline, at a signal, or within
 * a second, and does housekeeping when it has nothing else to do. */
bool shmring_wait(struct shmring_queue *queue, struct shmring_waiter *waiter);
/* Ends a call that has waited. One that has failed passes its wake-up on. */
void shmring_stop_waiting(struct shmring_queue *queue, struct shmring_waiter *waiter, bool has_failed);

/* For calls that do not wait even for a lock, which must still open one whose holder has died. */
bool shmring_head_is_open(struct shmring_queue *queue);

/* Notes that `ours` waits on this processor. Returns whether the other end last did, and so cannot run while we spin.
 */
bool shmring_shares_cpu(struct shmring_end *ours, struct shmring_end *other, int cpu);
/* How long to sleep on a doorbell, which a killed process may have failed to ring. */
int64_t shmring_poll_length(bool *has_slept);

/* Waits once for every message to be done. */
void shmring_wait_until_finished(struct shmring_queue *queue);

#endif
