#include "memory/pool.h"

#include <errno.h>

#include "memory/block.h"
#include "memory/overlay.h"
#include "memory/reclaim.h"
#include "os/failure.h"
#include "os/file.h"
#include "os/kill_point.h"
#include "os/mapping.h"

static int allocate_pages(struct shmring_segment *segment, uint64_t offset, uint64_t size)
{
    shmring_schedule_trim(segment);
    int error = shmring_file_allocate(segment->fd, offset, size);
    if (error) {
        shmring_release_spare_memory(segment);
        if ((error = shmring_file_allocate(segment->fd, offset, size)))
            return error;
    }
    /* Relaxed: it is only a lower bound. */
    uint64_t known = RELAXED(segment->header->identity.file_size);
    while (known < offset + size && !SWAP_RELAXED(segment->header->identity.file_size, known, offset + size))
        ;
    return 0;
}

static int add_chunk(struct shmring_segment *segment, uint64_t id)
{
    uint64_t size = shmring_chunk_reservation(segment, id), none = 0;
    uint64_t offset = ADD_RELAXED(segment->header->reserved, size); /* only uniqueness matters */
    if (segment->header->is_overlaid && offset + size > SHMRING_ARENA_OFFSET)
        return shmring_short_of(ENOMEM, "shared memory", size);
    KILL_POINT("chunk_reserved");
    int error = allocate_pages(segment, offset, shmring_table_size(id));
    KILL_POINT("chunk_allocated");
    if (!error && !atomic_compare_exchange_strong_explicit(shmring_chunk_entry(segment, id), &none, offset,
                                                           memory_order_acq_rel, memory_order_acquire)) /* CHUNK */
        shmring_file_discard(segment->fd, offset, shmring_table_size(id));
    return error;
}

/* The class's earlier chunks must exist. */
static int prepare_chunk(struct shmring_segment *segment, unsigned size_class, unsigned chunk)
{
    uint64_t id = shmring_block_id(size_class, chunk, 0);
    if (chunk >= SHMRING_CHUNKS)
        return shmring_short_of(ENOMEM, "shared memory", shmring_capacity(id));
    int error = shmring_table_offset(segment, id) ? 0 : add_chunk(segment, id);
    return error ? error : shmring_map_table(segment, id);
}

/* Relaxed: the busy bits only speed up the search. */
static bool acquire_in_chunk(struct shmring_segment *segment, uint64_t first, uint64_t *id)
{
    _Atomic uint64_t *busy = shmring_busy_word(segment, first);
    uint64_t slots = shmring_slots_in_chunk(first);
    uint64_t real_slots = slots < 64 ? (UINT64_C(1) << slots) - 1 : UINT64_MAX;
    for (uint64_t word = 0; word * 64 < slots; word++)
        for (uint64_t idle = ~RELAXED(busy[word]) & real_slots; idle; idle &= idle - 1) {
            *id = first + word * 64 + (uint64_t)__builtin_ctzll(idle);
            if (shmring_try_acquire(segment, *id, SHMRING_FREE))
                return true;
        }
    return false;
}

static int acquire_in_arena(struct shmring_segment *segment, unsigned size_class, uint64_t *id)
{
    for (uint64_t position = shmring_overlay_start(segment, size_class);; position += shmring_capacity(*id)) {
        int error = shmring_overlay_search(segment, size_class, &position);
        *id = shmring_overlay_block(size_class, position);
        for (unsigned chunk = 0; chunk <= shmring_chunk_of(*id) && !error; chunk++)
            error = prepare_chunk(segment, size_class, chunk);
        if (error || shmring_overlay_try_acquire(segment, size_class, position))
            return error;
    }
}

/* Taking the lowest keeps the same few blocks warm, and lets a burst's surplus fall idle. */
static int acquire_lowest(struct shmring_segment *segment, unsigned size_class, uint64_t *id)
{
    for (unsigned chunk = 0;; chunk++) {
        uint64_t first = shmring_block_id(size_class, chunk, 0);
        if (shmring_is_in_arena(segment, first))
            return acquire_in_arena(segment, size_class, id);
        int error = prepare_chunk(segment, size_class, chunk);
        if (error || acquire_in_chunk(segment, first, id))
            return error;
    }
}

/* A large class is swept only a few times as it doubles. */
static bool should_sweep_before_using(uint64_t id)
{
    uint64_t slots = shmring_slots_in_chunk(id);
    return slots <= 64 || shmring_slot_of(id) % (slots / 8) == 0;
}

/* It prefers an abandoned block to fresh memory. */
static int acquire_warmest(struct shmring_segment *segment, unsigned size_class, uint64_t *id)
{
    int error = acquire_lowest(segment, size_class, id);
    if (error || RELAXED(shmring_block(segment, *id)->committed) || !should_sweep_before_using(*id) ||
        !shmring_sweep(segment, size_class))
        return error;
    shmring_free(segment, *id);
    return acquire_lowest(segment, size_class, id);
}

static int resize(struct shmring_segment *segment, uint64_t id, uint64_t size)
{
    struct shmring_block *block = shmring_block(segment, id);
    uint64_t committed = RELAXED(block->committed);
    if (!shmring_fills_block(size, committed) && shmring_is_surplus(block, shmring_coarse_now()))
        shmring_shrink(segment, id, size);
    if (size <= committed)
        return 0;
    if (RELAXED(block->flags) & SHMRING_BLOCK_OPTIONAL && !shmring_file_has_ample_room(segment->fd, size - committed))
        return -ENOSPC;
    int error = allocate_pages(segment, shmring_block_offset(segment, id) + committed, size - committed);
    if (error)
        return error;
    KILL_POINT("block_allocated");
    SET_RELAXED(block->committed, size);
    return 1;
}

int shmring_claim(struct shmring_segment *segment, uint64_t size, uint32_t flags, uint64_t *id)
{
    if (size > shmring_capacity(shmring_block_id(SHMRING_CLASSES - 1, 0, 0)))
        return shmring_short_of(ENOMEM, "shared memory", size);
    uint64_t pages = shmring_round_to_pages(size);
    unsigned size_class = 0;
    while (shmring_capacity(shmring_block_id(size_class, 0, 0)) < pages)
        size_class++;
    int result = acquire_warmest(segment, size_class, id);
    if (result)
        return result;
    struct shmring_block *block = shmring_block(segment, *id);
    SET_RELAXED(block->flags, flags);
    SET_RELAXED(block->stamp, 0);
    SET_RELAXED(block->size, size);
    if ((result = resize(segment, *id, pages)) < 0)
        shmring_free(segment, *id);
    KILL_POINT("block_claimed");
    return result;
}

static int undo_claim(struct shmring_segment *segment, uint64_t id, int error)
{
    shmring_shrink(segment, id, 0);
    shmring_free(segment, id);
    return error;
}

int shmring_claim_mapped(struct shmring_segment *segment, uint64_t size, uint32_t flags, uint64_t *id)
{
    int fresh = shmring_claim(segment, size, flags, id);
    if (fresh < 0)
        return fresh;
    int error = shmring_map_blocks(segment, *id);
    if (error)
        return undo_claim(segment, *id, error);
    if (fresh)
        shmring_prefault(shmring_block_address(segment, *id), size);
    return fresh;
}

int shmring_claim_copy(struct shmring_segment *segment, const void *data, uint64_t size, uint64_t spare, uint32_t flags,
                       uint64_t *id)
{
    int fresh = shmring_claim(segment, size + spare, flags, id);
    if (fresh < 0)
        return fresh;
    int error = shmring_file_write(segment->fd, shmring_block_offset(segment, *id), data, size);
    return error ? undo_claim(segment, *id, error) : fresh;
}
