/* The owner alone changes its block's busy bit, and clears it before letting go, so no death can hide a free
 * block. BUSY: clearing a bit releases, and the search of an overlaid file acquires. */
#include "memory/block.h"

#include "memory/record.h"
#include "os/file.h"
#include "os/kill_point.h"
#include "os/mapping.h"

bool shmring_try_acquire(struct shmring_segment *segment, uint64_t id, uint32_t owner)
{
    if (!atomic_compare_exchange_strong_explicit(&shmring_block(segment, id)->owner, &owner, segment->id,
                                                 memory_order_acquire, memory_order_relaxed)) /* OWNER */
        return false;
    KILL_POINT("block_acquired");
    atomic_fetch_or_explicit(shmring_busy_word(segment, id), UINT64_C(1) << (id % 64), memory_order_relaxed);
    return true;
}

void shmring_shrink(struct shmring_segment *segment, uint64_t id, uint64_t size)
{
    if (segment->header->is_overlaid)
        return;
    /* The size is noted first, so that dying in between leaves no hole that counts as committed. */
    SET_RELAXED(shmring_block(segment, id)->committed, size);
    KILL_POINT("block_shrinking");
    shmring_file_discard(segment->fd, shmring_block_offset(segment, id) + size, shmring_capacity(id) - size);
}

static void hand_over(struct shmring_block *block, uint32_t owner)
{
    KILL_POINT("block_freeing");
    atomic_store_explicit(&block->owner, owner, memory_order_release); /* OWNER */
}

void shmring_disown(struct shmring_segment *segment, uint64_t id)
{
    hand_over(shmring_block(segment, id), SHMRING_NOBODY);
}

void shmring_free(struct shmring_segment *segment, uint64_t id)
{
    struct shmring_block *block = shmring_block(segment, id);
    /* Relaxed: nobody else writes our id, or replaces it while we may free the block. */
    if (!segment->id || RELAXED(block->owner) != segment->id)
        return;
    uint32_t flags = RELAXED(block->flags);
    if (flags & SHMRING_BLOCK_PINNABLE) {
        hand_over(block, SHMRING_NOBODY);
        return;
    }
    if (flags & SHMRING_BLOCK_ONE_OFF)
        shmring_shrink(segment, id, 0);
    else if (shmring_fills_block(shmring_round_to_pages(RELAXED(block->size)), RELAXED(block->committed)))
        SET_RELAXED(block->needed_at, shmring_coarse_now());
    atomic_fetch_and_explicit(shmring_busy_word(segment, id), ~(UINT64_C(1) << (id % 64)),
                              memory_order_release); /* BUSY */
    hand_over(block, SHMRING_FREE);
}

void shmring_free_records(struct shmring_segment *segment, const struct shmring_buffer *records, size_t offset)
{
    while (offset < records->size) {
        const struct shmring_record *record = (const void *)(records->data + offset);
        for (uint32_t at = 0; at < record->blocks; at++)
            shmring_free(segment, shmring_record_blocks(record)[at]);
        offset += record->size;
    }
}
