/* The order of messages: records at 8-byte-aligned offsets in a chain of recycled pool pages.
 *
 * Nothing here waits. A call that cannot go on returns -EAGAIN (full, or empty) or -EBUSY (its end is
 * locked); wait.h waits until it is worth repeating. -ESHUTDOWN means that the end is closed. */
#ifndef SHMRING_RING_H
#define SHMRING_RING_H

#include "memory/buffer.h"
#include "queue/queue.h"

static inline uint64_t *shmring_record_blocks(const struct shmring_record *record)
{
    return (uint64_t *)((uintptr_t)record + record->size) - record->blocks;
}

static inline uint64_t shmring_counter(struct shmring_end *end)
{
    return atomic_load_explicit(&end->counter, memory_order_acquire); /* COMMIT */
}

static inline uint64_t shmring_count(struct shmring_end *end) { return shmring_counter(end) >> SHMRING_COUNT_SHIFT; }

static inline bool shmring_is_closed(struct shmring_end *end) { return shmring_counter(end) & SHMRING_CLOSED_BIT; }

/* An end as it was at one moment, read without its lock. */
struct shmring_observation {
    uint64_t count, page, bytes;
};
struct shmring_observation shmring_observe(struct shmring_end *end);

int shmring_ring_initialize(struct shmring_queue *queue);
uint64_t shmring_depth(struct shmring_queue *queue);
/* What shmring_put would say of room, without the lock. */
int shmring_check_room(struct shmring_queue *queue, uint64_t count);

/* Publishes `count` records, all or none. The blocks that they name then belong to the queue. */
int shmring_put(struct shmring_queue *queue, const struct shmring_buffer *records, uint64_t count);
/* Appends between one and `most` records and returns their number. The caller owns their blocks. */
int64_t shmring_take(struct shmring_queue *queue, struct shmring_buffer *records, uint64_t most);
/* Frees the blocks that the records from `offset` on name. */
void shmring_abandon(struct shmring_queue *queue, const struct shmring_buffer *records, size_t offset);

/* Ends puts; gets end once the queue is empty. */
int shmring_close_tail(struct shmring_queue *queue);
/* After that: ends gets too, and drops what is queued, which counts as done. */
int shmring_close_head(struct shmring_queue *queue);

/* Counts a message as done. False if none was unfinished. */
bool shmring_finish_one(struct shmring_queue *queue);
bool shmring_is_finished(struct shmring_queue *queue);

#endif
