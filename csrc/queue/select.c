#include "queue/select.h"

#include <errno.h>

#include "queue/pace.h"
#include "queue/readiness.h"
#include "queue/wait.h"

#define LOCK_PATIENCE SHMRING_MILLISECOND

static struct shmring_pace pace;

/* The kernel alone knows of descriptors, and of pipes whose other end has gone. */
static bool needs_kernel(const struct shmring_selection *selection)
{
    for (size_t at = 0; at < selection->count; at++) {
        struct shmring_queue *queue = selection->queues[at];
        if (!queue || (queue->role != SHMRING_BOTH_ENDS && !shmring_is_readable(queue)))
            return true;
    }
    return false;
}

/* A doorbell may be stale, so it only ends the sleep, and the queue itself decides. After a sleep, a queue
 * whose doorbell is silent is spared the cache misses. */
static int look(struct shmring_selection *selection, int64_t sleep)
{
    for (size_t at = 0; at < selection->count; at++) {
        struct shmring_queue *queue = selection->queues[at];
        selection->watches[at] =
            (struct pollfd){queue ? RELAXED(queue->doorbell) : selection->watches[at].fd, POLLIN, 0};
    }
    int ready = sleep || needs_kernel(selection) ? shmring_poll(selection->watches, selection->count, sleep) : 0;
    for (size_t at = 0; at < selection->count && ready >= 0; at++) {
        struct shmring_queue *queue = selection->queues[at];
        short *events = &selection->watches[at].revents;
        if (queue && *events & POLLNVAL)
            return -EBADF;
        if (queue) {
            shmring_note_events(queue, *events);
            *events = (!sleep || *events) && shmring_is_readable(queue);
        }
        ready += *events != 0;
    }
    return ready;
}

int shmring_select_now(struct shmring_selection *selection) { return look(selection, 0); }

static int spin(struct shmring_selection *selection, int64_t deadline)
{
    int cpu = shmring_current_cpu(), ready = 0;
    bool has_queues = false, shares_cpu = false;
    for (size_t at = 0; at < selection->count; at++)
        if (selection->queues[at]) {
            has_queues = true;
            shares_cpu |=
                shmring_shares_cpu(&selection->queues[at]->header->head, &selection->queues[at]->header->tail, cpu);
        }
    if (shares_cpu) {
        shmring_yield();
        return look(selection, 0);
    }
    if (!has_queues)
        return 0;
    int64_t start = shmring_now(), now = start;
    int64_t end = shmring_shorter(start + shmring_pace_begin(&pace, 0, true), deadline);
    while (!ready && now < end && shmring_pace_may_spin(now - start, now)) {
        ready = look(selection, 0);
        now = shmring_now();
    }
    shmring_pace_end(&pace, now - start, 0, 0);
    return ready;
}

int shmring_select(struct shmring_selection *selection, int64_t deadline)
{
    int ready = selection->has_slept ? 0 : spin(selection, deadline);
    int64_t now = shmring_now(), sleep = shmring_shorter(deadline - now, shmring_poll_length(&selection->has_slept));
    if (ready || sleep <= 0)
        return ready;
    for (size_t at = 0; at < selection->count; at++) {
        struct shmring_queue *queue = selection->queues[at];
        int error = queue ? shmring_listen(queue, shmring_shorter(now + LOCK_PATIENCE, deadline)) : 0;
        if (error && error != -EBUSY)
            return error;
        if (error) { /* its doorbell may be stale, and would end the sleep at once */
            struct pollfd none = {.fd = -1};
            shmring_poll(&none, 1, shmring_shorter(sleep, LOCK_PATIENCE));
        }
        if (error || (queue && shmring_is_readable(queue)))
            return look(selection, 0);
    }
    ready = look(selection, sleep);
    return ready ? ready : look(selection, 0); /* a killed process may have failed to ring */
}
