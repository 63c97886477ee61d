#include "queue/depth.h"

#include <errno.h>

#include "queue/end.h"

uint64_t shmring_depth(struct shmring_queue *queue)
{
    /* The tail is read first, so that a pause in between cannot make the depth exceed maxsize. */
    uint64_t put = shmring_count(&queue->header->tail), head = shmring_counter(&queue->header->head);
    uint64_t taken = head >> SHMRING_COUNT_SHIFT;
    return head & SHMRING_CLOSED_BIT || taken > put ? 0 : put - taken;
}

uint64_t shmring_queued_bytes(struct shmring_queue *queue)
{
    uint64_t taken = shmring_observe(&queue->header->head).bytes; /* first, or it could exceed the tail's */
    return shmring_observe(&queue->header->tail).bytes - taken;
}

int shmring_check_room(struct shmring_queue *queue, uint64_t count)
{
    struct shmring_end *tail = &queue->header->tail;
    uint64_t maxsize = queue->settings.maxsize, counter = shmring_counter(tail);
    if (counter & SHMRING_CLOSED_BIT)
        return -ESHUTDOWN;
    if (queue->settings.max_bytes)
        return shmring_queued_bytes(queue) < queue->settings.max_bytes ? 0 : -EAGAIN;
    /* Relaxed without the lock: a stale other_count only sends us on to the head itself. */
    bool fits = !maxsize || (counter >> SHMRING_COUNT_SHIFT) + count <= RELAXED(tail->other_count) + maxsize ||
                shmring_depth(queue) + count <= maxsize;
    return fits ? 0 : -EAGAIN;
}
