/* Shows a queue's state on its doorbell, for those who wait in poll: readable while a get would not wait, and not
 * writable after a put has asked to be told of room. It costs no system call while nobody listens.
 *
 * The doorbell changes only under the tail's lock, so a late ring can never stand for a message that has been taken.
 * The calls that take that lock return -EBUSY if they cannot have it by their deadline. */
#ifndef SHMRING_READINESS_H
#define SHMRING_READINESS_H

#include "os/kill_point.h"
#include "queue/handle.h"

/* Whether a get would go on without waiting, to a message or to its error. */
bool shmring_is_readable(struct shmring_queue *queue);

/* For whoever holds the tail's lock and would have to ring: returns an error if no descriptor is free for that. */
int shmring_check_named_doorbell(struct shmring_queue *queue);
static inline int shmring_check_doorbell(struct shmring_queue *queue)
{
    bool must_open = RELAXED(queue->header->readiness.state) >= SHMRING_ARMED && RELAXED(queue->doorbell) < 0;
    return must_open ? shmring_check_named_doorbell(queue) : 0;
}

/* Whoever holds the tail's lock calls this before it moves or closes the tail. If it returns true, it calls
 * shmring_ring_locked afterwards. Relaxed: LOCK orders it, and COMMIT shows it to whoever takes the message. */
static inline bool shmring_prepare_to_ring(struct shmring_queue *queue)
{
    if (RELAXED(queue->header->readiness.state) < SHMRING_ARMED)
        return false;
    SET_RELAXED(queue->header->readiness.state, SHMRING_CHANGING);
    KILL_POINT("about_to_ring");
    return true;
}
void shmring_ring_locked(struct shmring_queue *queue);

/* After this, `queue->doorbell` is open. It is readable if the queue is, and otherwise will be when the queue is.
 * Unless it is made exact, it stays readable until the next call. */
int shmring_listen(struct shmring_queue *queue, int64_t deadline);
/* The same, and from then on every get that empties the queue silences the doorbell. */
int shmring_listen_exactly(struct shmring_queue *queue, int64_t deadline);
/* Brings the doorbell up to date, if anyone has listened. */
int shmring_refresh_doorbell(struct shmring_queue *queue, int64_t deadline);
/* Whether a get must end with that. Relaxed: the head's unlock has fenced. */
static inline bool shmring_is_exact(struct shmring_queue *queue) { return RELAXED(queue->header->readiness.is_exact); }

/* Returns 1 if there is room for a message. Otherwise the doorbell is open, and not writable until there may be. */
int shmring_listen_for_room(struct shmring_queue *queue, int64_t deadline);
/* For whoever has moved the head. Relaxed: this is the waker's half of WAKE, and the head's unlock has fenced. */
static inline bool shmring_is_blocked(struct shmring_queue *queue)
{
    return RELAXED(queue->header->readiness.is_blocked);
}
void shmring_unblock(struct shmring_queue *queue);

/* Call it with what poll said of the doorbell. If the other end of a socket pair has gone, the queue shuts down. */
void shmring_note_events(struct shmring_queue *queue, short events);

#endif
