#include "queue/end.h"

/* A dead holder wakes nobody, and its waiters may be keeping the other end asleep. */
#define LONGEST_LOCK_SLEEP (25 * SHMRING_MILLISECOND)

void shmring_announce_move(struct shmring_end *end)
{
    SET_RELAXED(end->cpu, shmring_current_cpu());
    shmring_event_wake_one(&end->moved);
    shmring_event_wake_all(&end->moved_for_all);
}

/* Relaxed: this is a hint, and the caller goes on to LOCK. */
static bool is_open(struct shmring_end *end) { return !RELAXED(end->lock); }

/* Nothing needs repair: the holder either committed or did not. Relaxed: the kernel saw it die after its
 * last store, and the next holder's LOCK acquire still follows the last release. */
static void open_if_holder_is_dead(struct shmring_queue *queue, struct shmring_end *end)
{
    uint32_t holder = RELAXED(end->lock);
    if (!holder || shmring_is_alive(queue->segment, holder))
        return;
    KILL_POINT("holder_found_dead");
    SWAP_RELAXED(end->lock, holder, 0);
    KILL_POINT("lock_opened");
    shmring_wake_fence(); /* WAKE, the waker's half */
    shmring_event_wake_all(&end->unlocked);
}

bool shmring_wait_for_lock(struct shmring_queue *queue, struct shmring_end *end, int64_t deadline)
{
    open_if_holder_is_dead(queue, end);
    int64_t left = deadline - shmring_now();
    if (left > 0) {
        uint32_t ticket = shmring_event_enter(&end->unlocked);
        if (!is_open(end))
            shmring_event_sleep(&end->unlocked, ticket, shmring_shorter(left, LONGEST_LOCK_SLEEP));
        shmring_event_leave(&end->unlocked);
    }
    return is_open(end);
}

bool shmring_lock(struct shmring_queue *queue, struct shmring_end *end, int64_t deadline)
{
    if (!queue->segment->id) /* this is a child that was forked during a call */
        return false;
    while (!shmring_try_lock(queue, end))
        if (!shmring_wait_for_lock(queue, end, deadline) && shmring_now() >= deadline)
            return false;
    return true;
}

struct shmring_observation shmring_observe(struct shmring_end *end)
{
    for (;;) {
        uint64_t counter = shmring_counter(end);
        struct shmring_place *place = &end->places[counter & SHMRING_PLACE_BIT];
        uint64_t block = atomic_load_explicit(&place->block, memory_order_acquire);     /* OBSERVE */
        uint64_t bytes = atomic_load_explicit(&place->bytes, memory_order_acquire);     /* OBSERVE */
        uint64_t dropped = atomic_load_explicit(&place->dropped, memory_order_acquire); /* OBSERVE */
        if (shmring_counter(end) == counter)
            return (struct shmring_observation){counter >> SHMRING_COUNT_SHIFT, block, bytes, dropped};
    }
}
