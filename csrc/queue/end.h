/* One end of the ring: its lock, which survives its holder's death, and its position.
 * Places are relaxed wherever the lock is held, since LOCK orders them. */
#ifndef SHMRING_END_H
#define SHMRING_END_H

#include "os/clock.h"
#include "os/kill_point.h"
#include "queue/handle.h"

#define SHMRING_LOCK_ATTEMPTS 64

/* A lock holder's working copy of its end. */
struct shmring_cursor {
    uint64_t counter, block, offset;
    union {
        uint64_t limit, dropped;
    };
    uint64_t bytes;
};

static inline uint64_t shmring_counter(struct shmring_end *end)
{
    return atomic_load_explicit(&end->counter, memory_order_acquire); /* COMMIT */
}

static inline uint64_t shmring_count(struct shmring_end *end) { return shmring_counter(end) >> SHMRING_COUNT_SHIFT; }

static inline bool shmring_is_closed(struct shmring_end *end) { return shmring_counter(end) & SHMRING_CLOSED_BIT; }

static inline bool shmring_try_lock(struct shmring_queue *queue, struct shmring_end *end)
{
    for (int attempt = 0; attempt < SHMRING_LOCK_ATTEMPTS; attempt++) {
        uint32_t unlocked = 0;
        if ((!attempt || !RELAXED(end->lock)) &&
            atomic_compare_exchange_strong_explicit(&end->lock, &unlocked, queue->segment->id, memory_order_acquire,
                                                    memory_order_relaxed)) { /* LOCK */
            KILL_POINT("locked");
            return true;
        }
        shmring_pause();
    }
    return false;
}

/* Wakes those at the other end who wait for this one to move. Call it after the WAKE fence. */
void shmring_announce_move(struct shmring_end *end);

static inline void shmring_unlock(struct shmring_end *end, bool has_moved)
{
    atomic_store_explicit(&end->lock, 0, memory_order_release); /* LOCK */
    KILL_POINT("unlocked");
    shmring_wake_fence(); /* WAKE, the waker's half, for all three events */
    if (shmring_event_is_armed(&end->unlocked))
        shmring_event_wake_all(&end->unlocked);
    if (has_moved && (shmring_event_is_armed(&end->moved) || shmring_event_is_armed(&end->moved_for_all)))
        shmring_announce_move(end);
}

/* Returns whether the lock was seen open. It gives up at the deadline, at a signal, or within 25 ms.
 * A dead holder's lock is opened on the way. */
bool shmring_wait_for_lock(struct shmring_queue *queue, struct shmring_end *end, int64_t deadline);
/* Returns false if the deadline comes first. */
bool shmring_lock(struct shmring_queue *queue, struct shmring_end *end, int64_t deadline);

static inline struct shmring_cursor shmring_read_cursor(struct shmring_end *end)
{
    uint64_t counter = shmring_counter(end);
    struct shmring_place *place = &end->places[counter & SHMRING_PLACE_BIT];
    return (struct shmring_cursor){
        counter, RELAXED(place->block), RELAXED(place->offset), {RELAXED(place->limit)}, RELAXED(place->bytes)};
}

/* Moves the end to the cursor, past `count` more messages. */
static inline void shmring_commit(struct shmring_end *end, struct shmring_cursor cursor, int64_t count)
{
    uint64_t counter = (cursor.counter ^ SHMRING_PLACE_BIT) + ((uint64_t)count << SHMRING_COUNT_SHIFT);
    struct shmring_place *place = &end->places[counter & SHMRING_PLACE_BIT];
    /* OBSERVE: an observer that reads these too early then sees the counter that made the place spare. */
    atomic_store_explicit(&place->block, cursor.block, memory_order_release);
    atomic_store_explicit(&place->bytes, cursor.bytes, memory_order_release);
    atomic_store_explicit(&place->limit, cursor.limit, memory_order_release);
    SET_RELAXED(place->offset, cursor.offset);
    KILL_POINT("before_commit");
    atomic_store_explicit(&end->counter, counter, memory_order_release); /* COMMIT */
    KILL_POINT("after_commit");
}

/* An end as it was at one moment, read without its lock. */
struct shmring_observation {
    uint64_t count, block, bytes, dropped;
};
struct shmring_observation shmring_observe(struct shmring_end *end);

#endif
