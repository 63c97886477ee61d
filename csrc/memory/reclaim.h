/* Getting memory back: a sweep returns abandoned blocks to the pool, and a trim also returns idle memory to
 * the system. Both stop after a short time, and the next one goes on from there. */
#ifndef SHMRING_RECLAIM_H
#define SHMRING_RECLAIM_H

#include "memory/segment.h"
#include "os/clock.h"

#define SHMRING_TRIM_PERIOD (500 * SHMRING_MILLISECOND)

/* Returns the number of blocks freed. */
uint64_t shmring_sweep(struct shmring_segment *segment, unsigned size_class);
void shmring_sweep_block(struct shmring_segment *segment, uint64_t id);

/* This is cheap enough for every call. A time far ahead comes from another time namespace, and is due too. */
static inline bool shmring_trim_is_due(struct shmring_segment *segment)
{
    int64_t due = RELAXED(segment->header->trim_at);
    return due && (uint64_t)(due - shmring_coarse_now()) > 2 * SHMRING_TRIM_PERIOD;
}

/* Call it before allocating pages, in case we die. */
void shmring_schedule_trim(struct shmring_segment *segment);
void shmring_trim(struct shmring_segment *segment);

/* The next three take as long as they need. This one sweeps, and gives back all that is free. */
void shmring_release_spare_memory(struct shmring_segment *segment);
/* Sweeps, and counts the bytes in blocks that a process holds and the channel does not. */
uint64_t shmring_leased_bytes(struct shmring_segment *segment);
uint64_t shmring_committed_bytes(struct shmring_segment *segment);

#endif
