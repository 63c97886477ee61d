/* Who owns a block. One owner word is the truth, and nothing here takes a lock. */
#ifndef SHMRING_BLOCK_H
#define SHMRING_BLOCK_H

#include "memory/buffer.h"
#include "memory/chunk.h"
#include "os/clock.h"

/* Memory that has gone unused for this long goes back to the system. */
#define SHMRING_SURPLUS_AGE (1500 * SHMRING_MILLISECOND)

/* Clocks differ between time namespaces, so a time far ahead counts as old too. */
static inline bool shmring_is_surplus(struct shmring_block *block, int64_t now)
{
    int64_t age = now - RELAXED(block->needed_at);
    return age > SHMRING_SURPLUS_AGE || age < -SHMRING_SURPLUS_AGE;
}

static inline bool shmring_fills_block(uint64_t size, uint64_t committed) { return size >= committed - committed / 4; }

/* Takes a block from `owner`, who is dead or SHMRING_FREE. */
bool shmring_try_acquire(struct shmring_segment *segment, uint64_t id, uint32_t owner);
/* Gives an owned block's memory past `size` bytes back to the system, where that is possible. */
void shmring_shrink(struct shmring_segment *segment, uint64_t id, uint64_t size);
/* Gives up an owned block without freeing it, for a sweep to find. */
void shmring_disown(struct shmring_segment *segment, uint64_t id);
/* Does nothing unless the caller owns the block. */
void shmring_free(struct shmring_segment *segment, uint64_t id);
/* Frees the blocks that the records from `offset` on name. */
void shmring_free_records(struct shmring_segment *segment, const struct shmring_buffer *records, size_t offset);

#endif
