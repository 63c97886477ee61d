/* The order of messages: records at 8-byte-aligned offsets in a chain of recycled pool blocks.
 *
 * A call that cannot go on returns -EAGAIN (full, or empty) or -EBUSY (its end is locked), and wait.h waits
 * until it is worth repeating. -ESHUTDOWN means that the end is closed. */
#ifndef SHMRING_RING_H
#define SHMRING_RING_H

#include "memory/buffer.h"
#include "queue/handle.h"

int shmring_ring_initialize(struct shmring_queue *queue);
/* Whether the ring needs a block. */
bool shmring_ring_refers_to(struct shmring_segment *segment, uint64_t id);

/* Publishes `count` records, all or none. The blocks that they name then belong to the queue. */
int shmring_put(struct shmring_queue *queue, const struct shmring_buffer *records, uint64_t count);
/* Appends between one and `most` records and returns their number. The caller owns their blocks. */
int64_t shmring_take(struct shmring_queue *queue, struct shmring_buffer *records, uint64_t most);
/* Takes one record and frees it. This works where there is no room to map its blocks. */
int shmring_skip(struct shmring_queue *queue);
/* Returns taken records, from `offset` on, to the front of the queue, even if it is full. It waits for the
 * lock until the deadline. */
int shmring_put_back(struct shmring_queue *queue, const struct shmring_buffer *records, size_t offset,
                     int64_t deadline);

/* Ends puts. Gets end once the queue is empty. */
int shmring_close_tail(struct shmring_queue *queue);
/* After that: ends gets too, and drops what is queued, which counts as done. */
int shmring_close_head(struct shmring_queue *queue);
/* Frees all that is queued. */
void shmring_drop_all(struct shmring_queue *queue);
/* Makes all who wait for room or for a message look again. */
void shmring_interrupt(struct shmring_queue *queue);

#endif
