#include "queue/tasks.h"

#include "queue/end.h"

static bool covers_all(struct shmring_queue_header *header, uint64_t done)
{
    done += shmring_is_closed(&header->head) ? RELAXED(header->dropped_at_close) : 0;
    return done + shmring_observe(&header->head).dropped >= shmring_count(&header->tail);
}

bool shmring_finish_one(struct shmring_queue *queue)
{
    struct shmring_queue_header *header = queue->header;
    uint64_t done = atomic_load_explicit(&header->done, memory_order_acquire); /* DONE */
    do {
        if (covers_all(header, done))
            return false;
    } while (!atomic_compare_exchange_weak_explicit(&header->done, &done, done + 1, memory_order_acq_rel,
                                                    memory_order_acquire)); /* DONE */
    shmring_wake_fence(); /* WAKE, the waker's half */
    if (shmring_is_finished(queue))
        shmring_event_wake_all(&header->all_done);
    return true;
}

bool shmring_is_finished(struct shmring_queue *queue)
{
    return covers_all(queue->header, atomic_load_explicit(&queue->header->done, memory_order_acquire)); /* DONE */
}
