#include "queue/wait.h"

#include "os/kill_point.h"
#include "queue/ring.h"
#include "os/event.h"

/* Covers a waker that was killed, and a signal that came just before the sleep. */
#define LONGEST_SLEEP (100 * SHMRING_MILLISECOND)
/* Shorter: a dead holder wakes nobody, and its waiters may be keeping the other end asleep. */
#define LONGEST_LOCK_SLEEP (25 * SHMRING_MILLISECOND)
#define SHORT_SPIN (2 * SHMRING_MICROSECOND)
#define LONG_SPIN (60 * SHMRING_MICROSECOND) /* about what sleeping and being woken costs */
#define LONGEST_SPIN (2 * SHMRING_MILLISECOND)
#define LOOKS_PER_CLOCK_READING 8
#define LONGEST_PATIENCE (4 * SHMRING_MICROSECOND)
#define PATIENCE_PER_SLOT 16 /* nanoseconds: well under the time in which a small queue fills */

struct wait {
    struct shmring_queue *queue;
    enum shmring_goal goal;
    uint64_t count;
    struct shmring_end *ours, *theirs;
};

/* How many times over the goal is met. */
static uint64_t progress(const struct wait *wait)
{
    struct shmring_queue *queue = wait->queue;
    switch (wait->goal) {
    case SHMRING_ROOM:
        if (!queue->identity.maxsize || shmring_is_closed(&queue->header->tail))
            return 1;
        return (queue->identity.maxsize - shmring_depth(queue)) / wait->count;
    case SHMRING_MESSAGE:
        return shmring_depth(queue) + shmring_is_closed(&queue->header->tail);
    case SHMRING_ALL_DONE:
        return shmring_is_finished(queue);
    default:
        return !RELAXED(wait->ours->lock); /* a hint: the caller goes on to LOCK */
    }
}

/* Looks from `first_look` until `end`; `*now` is the latest reading of the clock. */
static uint64_t spin(const struct wait *wait, int64_t *now, int64_t first_look, int64_t end)
{
    for (int64_t start = *now;; *now = shmring_now()) {
        for (int look = 0; look < LOOKS_PER_CLOCK_READING; look++) {
            uint64_t seen = *now >= first_look ? progress(wait) : 0;
            if (seen)
                return seen;
            shmring_pause();
        }
        if (*now >= end)
            return 0;
        if (*now - start > LONG_SPIN)
            shmring_yield();
    }
}

static uint64_t sleep_on(const struct wait *wait, shmring_event *event, int64_t deadline, int64_t longest)
{
    int64_t left = deadline - shmring_now();
    if (left > 0) {
        uint32_t ticket = shmring_event_arm(event);
        if (!progress(wait))
            shmring_event_sleep(event, ticket, left < longest ? left : longest);
    }
    return progress(wait);
}

/* Nothing needs repair: the holder either committed or did not. Relaxed: the kernel saw it die after its
 * last store, and the next holder's LOCK acquire still follows the last release. */
static void open_if_holder_is_dead(const struct wait *wait)
{
    uint32_t holder = RELAXED(wait->ours->lock);
    if (!holder || shmring_is_alive(wait->queue, holder))
        return;
    KILL_POINT("holder_found_dead");
    atomic_compare_exchange_strong_explicit(&wait->ours->lock, &holder, 0, memory_order_relaxed, memory_order_relaxed);
    KILL_POINT("lock_opened");
    shmring_wake_fence(); /* WAKE, the waker's half */
    shmring_event_wake(&wait->ours->unlocked);
}

static bool wait_for_lock(const struct wait *wait, int64_t deadline)
{
    int64_t now = shmring_now();
    if (spin(wait, &now, now, now + SHORT_SPIN))
        return true;
    open_if_holder_is_dead(wait);
    return sleep_on(wait, &wait->ours->unlocked, deadline, LONGEST_LOCK_SLEEP);
}

/* Each look at the other end's counter costs that end a cache miss. So while messages come in runs, the
 * first look is put off; a lone message, as in a request and its reply, ends that. */
static int64_t patience_after(const struct wait *wait, uint64_t seen)
{
    uint64_t maxsize = wait->queue->identity.maxsize;
    if (seen < 2)
        return 0;
    return maxsize && maxsize < LONGEST_PATIENCE / PATIENCE_PER_SLOT ? (int64_t)maxsize * PATIENCE_PER_SLOT
                                                                     : LONGEST_PATIENCE;
}

/* A sleeper is often woken on its waker's core, where the two then take turns. So an end that is busy most
 * of the time may spin for as long as it has just worked; but only if that would have been enough last time. */
static int64_t spin_length(struct shmring_pace *pace, int64_t now)
{
    int64_t worked = now - RELAXED(pace->last_return);
    int64_t length = worked < LONG_SPIN ? LONG_SPIN : worked < LONGEST_SPIN ? worked : LONGEST_SPIN;
    return RELAXED(pace->last_wait) < 2 * length ? length : SHORT_SPIN;
}

static bool wait_for_other_end(const struct wait *wait, struct shmring_pace *pace, int64_t deadline)
{
    int64_t start = shmring_now(), now = start;
    int cpu = shmring_current_cpu();
    if (RELAXED(wait->ours->cpu) != cpu)
        SET_RELAXED(wait->ours->cpu, cpu);
    uint64_t seen;
    if (RELAXED(wait->theirs->cpu) == cpu) {
        shmring_yield(); /* it cannot run while we spin */
        seen = progress(wait);
        now = shmring_now();
    } else {
        int64_t first_look = start + RELAXED(pace->patience), end = first_look + spin_length(pace, start);
        seen = spin(wait, &now, first_look, end < deadline ? end : deadline);
    }
    if (!seen) {
        seen = sleep_on(wait, &wait->theirs->moved, deadline, LONGEST_SLEEP);
        now = shmring_now();
    }
    SET_RELAXED(pace->last_wait, now - start);
    SET_RELAXED(pace->last_return, now);
    SET_RELAXED(pace->patience, patience_after(wait, seen));
    return seen;
}

bool shmring_wait(struct shmring_queue *queue, enum shmring_goal goal, uint64_t count, int64_t deadline)
{
    struct shmring_header *header = queue->header;
    bool putting = goal == SHMRING_ROOM || goal == SHMRING_TAIL_LOCK;
    struct wait wait = {queue, goal, count, putting ? &header->tail : &header->head,
                        putting ? &header->head : &header->tail};
    if (goal == SHMRING_ALL_DONE)
        return sleep_on(&wait, &header->all_done, deadline, LONGEST_SLEEP);
    if (goal == SHMRING_TAIL_LOCK || goal == SHMRING_HEAD_LOCK)
        return wait_for_lock(&wait, deadline);
    return wait_for_other_end(&wait, putting ? &queue->put_pace : &queue->get_pace, deadline);
}

void shmring_count_wait(struct shmring_queue *queue, enum shmring_goal goal)
{
    ADD_RELAXED((goal == SHMRING_ROOM ? &queue->header->tail : &queue->header->head)->waits, 1);
}

void shmring_interrupt(struct shmring_queue *queue)
{
    shmring_event_wake(&queue->header->tail.moved);
    shmring_event_wake(&queue->header->head.moved);
}
