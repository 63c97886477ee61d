#include "queue/wait.h"

#include <errno.h>

#include "memory/reclaim.h"
#include "os/doorbell.h"
#include "queue/depth.h"
#include "queue/end.h"
#include "queue/pace.h"
#include "queue/readiness.h"
#include "queue/tasks.h"

/* Sleepers wake by themselves, which covers a killed waker, a killed sleeper that had been woken, and a signal
 * that came just before the sleep. The more there are, the less often each one does. */
#define SLEEP_PER_SLEEPER (100 * SHMRING_MILLISECOND)
#define LONGEST_SLEEP SHMRING_SECOND
#define LOOKS_PER_CLOCK_READING 8

static struct shmring_end *own_end(struct shmring_queue *queue, const struct shmring_waiter *waiter)
{
    return waiter->slots ? &queue->header->tail : &queue->header->head;
}

static struct shmring_end *other_end(struct shmring_queue *queue, const struct shmring_waiter *waiter)
{
    return waiter->slots ? &queue->header->head : &queue->header->tail;
}

/* Counts the messages, or the free slots. A closed queue has plenty, so that every call goes on to its error. */
static uint64_t available(struct shmring_queue *queue, const struct shmring_waiter *waiter)
{
    if (waiter->slots && queue->settings.max_bytes)
        return shmring_check_room(queue, 1) != -EAGAIN;
    uint64_t depth = shmring_depth(queue), maxsize = queue->settings.maxsize;
    if (shmring_is_closed(&queue->header->tail) || (waiter->slots && !maxsize))
        return UINT64_MAX;
    return !waiter->slots ? depth : depth < maxsize ? maxsize - depth : 0;
}

/* Returns how many times over the call could go ahead. */
static uint64_t progress(struct shmring_queue *queue, const struct shmring_waiter *waiter)
{
    uint64_t count = available(queue, waiter);
    if (!waiter->slots || !count || count == UINT64_MAX)
        return count;
    return shmring_turn_must_yield(queue, &waiter->turn) ? 0 : count / waiter->slots;
}

/* Looks from `first_look` until `end`. `*now` is the latest reading of the clock. */
static uint64_t spin(struct shmring_queue *queue, const struct shmring_waiter *waiter, int64_t *now, int64_t first_look,
                     int64_t end)
{
    for (;; *now = shmring_now()) {
        for (int look = 0; look < LOOKS_PER_CLOCK_READING; look++) {
            uint64_t seen = *now >= first_look ? progress(queue, waiter) : 0;
            if (seen)
                return seen;
            shmring_pause();
        }
        if (*now >= end || !shmring_pace_may_spin(*now - first_look, *now))
            return 0;
    }
}

static int64_t sleep_length(struct shmring_event *event)
{
    return shmring_shorter(RELAXED(event->sleepers) * SLEEP_PER_SLEEPER, LONGEST_SLEEP);
}

/* A put that cannot use a single free slot must not swallow the one wake-up for it, so it sleeps apart. */
static uint64_t sleep_for_other_end(struct shmring_queue *queue, const struct shmring_waiter *waiter, int64_t longest)
{
    struct shmring_end *end = other_end(queue, waiter);
    bool is_apart = waiter->slots > 1 || (waiter->slots && shmring_turn_must_yield(queue, &waiter->turn));
    struct shmring_event *event = is_apart ? &end->moved_for_all : &end->moved;
    uint32_t ticket = shmring_event_enter(event);
    /* If it must stand back and has not yet started the clock for that, it returns to do so. */
    if (!progress(queue, waiter) && (is_apart || !available(queue, waiter)))
        shmring_event_sleep(event, ticket, shmring_shorter(longest, sleep_length(event)));
    shmring_event_leave(event);
    uint64_t seen = progress(queue, waiter);
    if (!is_apart && available(queue, waiter) > (seen && !waiter->is_watching))
        shmring_event_wake_one(event);
    return seen;
}

int64_t shmring_poll_length(bool *has_slept)
{
    int64_t length = *has_slept ? LONGEST_SLEEP : SLEEP_PER_SLEEPER;
    *has_slept = true;
    return length;
}

/* A pipe's calls sleep on its socket, where the other end's death wakes them too. */
static uint64_t sleep_on_doorbell(struct shmring_queue *queue, struct shmring_waiter *waiter, int64_t longest)
{
    int64_t length = shmring_shorter(longest, shmring_poll_length(&waiter->has_slept));
    int64_t deadline = shmring_now() + shmring_shorter(length, SLEEP_PER_SLEEPER);
    int status = (waiter->slots ? shmring_listen_for_room : shmring_listen)(queue, deadline);
    struct pollfd watch = {RELAXED(queue->doorbell), waiter->slots ? POLLOUT : POLLIN, 0};
    if (!progress(queue, waiter))
        shmring_poll(&watch, 1, status ? 0 : length);
    shmring_note_events(queue, watch.revents);
    return watch.revents & POLLNVAL ? sleep_for_other_end(queue, waiter, longest) : progress(queue, waiter);
}

bool shmring_shares_cpu(struct shmring_end *ours, struct shmring_end *other, int cpu)
{
    if (RELAXED(ours->cpu) != cpu)
        SET_RELAXED(ours->cpu, cpu);
    return RELAXED(other->cpu) == cpu;
}

static bool wait_for_other_end(struct shmring_queue *queue, struct shmring_waiter *waiter, int64_t deadline)
{
    struct shmring_end *ours = own_end(queue, waiter);
    struct shmring_pace *pace = waiter->slots ? &queue->put_pace : &queue->get_pace;
    int64_t start = shmring_now(), now = start, spun = 0;
    uint64_t seen;
    if (shmring_shares_cpu(ours, other_end(queue, waiter), shmring_current_cpu())) {
        shmring_yield();
        seen = progress(queue, waiter);
        now = shmring_now();
    } else {
        int64_t first_look = start + RELAXED(pace->first_poll_delay);
        int64_t length = shmring_pace_begin(pace, shmring_read_cursor(ours).bytes, !waiter->slots);
        seen = spin(queue, waiter, &now, first_look, shmring_shorter(first_look + length, deadline));
        spun = now - start;
    }
    if (!seen && now < deadline)
        seen = queue->role == SHMRING_BOTH_ENDS ? sleep_for_other_end(queue, waiter, deadline - now)
                                                : sleep_on_doorbell(queue, waiter, deadline - now);
    shmring_pace_end(pace, spun, seen, queue->settings.maxsize);
    return seen;
}

static bool wait_for_room(struct shmring_queue *queue, struct shmring_waiter *waiter)
{
    int64_t until = shmring_turn_update(queue, &waiter->turn, waiter->slots, available(queue, waiter));
    if (wait_for_other_end(queue, waiter, shmring_shorter(until, waiter->deadline)))
        return true;
    /* A put raises Full only if the queue is full, whoever's turn it is. */
    return shmring_now() >= waiter->deadline && available(queue, waiter) >= waiter->slots;
}

static void start_clock(struct shmring_waiter *waiter)
{
    waiter->has_waited = true;
    waiter->is_locked_out = waiter->is_counted = waiter->has_slept = false;
    waiter->deadline = shmring_deadline_after(waiter->timeout);
    waiter->lock_deadline = 0;
    waiter->turn = (struct shmring_turn){0};
}

bool shmring_may_wait(struct shmring_queue *queue, struct shmring_waiter *waiter, int status)
{
    if (!waiter->has_waited)
        start_clock(waiter);
    waiter->is_locked_out = status == -EBUSY;
    if (waiter->is_locked_out && !waiter->lock_deadline) {
        int64_t grace = waiter->has_no_grace ? 0 : SHMRING_LOCK_GRACE;
        waiter->lock_deadline = shmring_longer(waiter->deadline, shmring_now() + grace);
    } else if (!waiter->is_locked_out && !waiter->is_counted) {
        waiter->is_counted = true;
        ADD_RELAXED(own_end(queue, waiter)->waits, 1);
    }
    int64_t deadline = waiter->is_locked_out ? waiter->lock_deadline : waiter->deadline;
    return deadline == INT64_MAX || shmring_now() < deadline;
}

bool shmring_wait(struct shmring_queue *queue, struct shmring_waiter *waiter)
{
    if (waiter->is_locked_out) {
        /* Relaxed, as a hint. A put that drops messages needs the head too. */
        bool needs_head = queue->settings.most_kept && !RELAXED(queue->header->tail.lock);
        return shmring_wait_for_lock(queue, needs_head ? &queue->header->head : own_end(queue, waiter),
                                     waiter->lock_deadline);
    }
    if (shmring_trim_is_due(queue->segment) && !available(queue, waiter)) {
        shmring_trim(queue->segment);
        return progress(queue, waiter);
    }
    return waiter->slots ? wait_for_room(queue, waiter) : wait_for_other_end(queue, waiter, waiter->deadline);
}

void shmring_stop_waiting(struct shmring_queue *queue, struct shmring_waiter *waiter, bool has_failed)
{
    shmring_turn_end(queue, &waiter->turn);
    if (has_failed && waiter->timeout > 0 && available(queue, waiter))
        shmring_event_wake_one(&other_end(queue, waiter)->moved);
}

bool shmring_head_is_open(struct shmring_queue *queue) { return shmring_wait_for_lock(queue, &queue->header->head, 0); }

void shmring_wait_until_finished(struct shmring_queue *queue)
{
    struct shmring_event *event = &queue->header->all_done;
    uint32_t ticket = shmring_event_enter(event);
    if (!shmring_is_finished(queue))
        shmring_event_sleep(event, ticket, sleep_length(event));
    shmring_event_leave(event);
}
