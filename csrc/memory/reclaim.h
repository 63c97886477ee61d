/* Getting memory back: from dead owners to the pool, and from the pool to the system. */
#ifndef SHMRING_RECLAIM_H
#define SHMRING_RECLAIM_H

#include "queue/queue.h"
#include "os/event.h"

#define SHMRING_TIDY_PERIOD (500 * SHMRING_MILLISECOND)

/* Frees one class's abandoned blocks and returns their number. */
uint64_t shmring_sweep(struct shmring_queue *queue, unsigned size_class);
void shmring_sweep_block(struct shmring_queue *queue, uint64_t id);

/* Cheap enough for every call. A time far ahead comes from another time namespace. */
static inline bool shmring_tidy_is_due(struct shmring_queue *queue)
{
    int64_t due = RELAXED(queue->header->tidy_at);
    return due && (uint64_t)(due - shmring_coarse_now()) > 2 * SHMRING_TIDY_PERIOD;
}

/* Sweeps, and gives back what has long been idle. A long job is continued by the next call. */
void shmring_tidy(struct shmring_queue *queue);
/* Sweeps, and gives back all that is free. */
void shmring_release_spare_memory(struct shmring_queue *queue);
/* The same, if no other participant is left to do it later. */
void shmring_tidy_if_alone(struct shmring_queue *queue);
/* Bytes in blocks that a process holds: neither free nor queued. */
uint64_t shmring_leased_bytes(struct shmring_queue *queue);

#endif
