#include "memory/pool.h"

#include <errno.h>

#include "os/kill_point.h"
#include "memory/reclaim.h"
#include "os/file.h"

static uint64_t busy_words(uint64_t id) { return (shmring_slots_in_chunk(id) + 63) / 64; }

static uint64_t table_size(uint64_t id)
{
    return shmring_round_to_pages(shmring_slots_in_chunk(id) * sizeof(struct shmring_block) + busy_words(id) * 8);
}

/* Busy bits only speed up the search, so they are relaxed. The owner alone changes its block's bit, and
 * clears it before letting go: no death can hide a free block. */
static _Atomic uint64_t *busy_word(struct shmring_queue *queue, uint64_t id)
{
    struct shmring_block *past_table = shmring_block(queue, id - shmring_slot_of(id) + shmring_slots_in_chunk(id));
    return (_Atomic uint64_t *)past_table + shmring_slot_of(id) / 64;
}

static _Atomic uint64_t *chunk_entry(struct shmring_queue *queue, uint64_t id)
{
    return &queue->header->chunks[shmring_class_of(id)][shmring_chunk_of(id)];
}

static uint64_t table_offset(struct shmring_queue *queue, uint64_t id)
{
    return atomic_load_explicit(chunk_entry(queue, id), memory_order_acquire); /* CHUNK */
}

bool shmring_chunk_exists(struct shmring_queue *queue, uint64_t id) { return table_offset(queue, id) != 0; }

/* Blocks that can hold huge pages start on one; no others waste file offsets on it. */
static uint64_t blocks_alignment(uint64_t id)
{
    return shmring_capacity(id) < SHMRING_HUGE_PAGE ? 1 : SHMRING_HUGE_PAGE;
}

uint64_t shmring_blocks_offset(struct shmring_queue *queue, uint64_t id)
{
    return shmring_round_up(table_offset(queue, id) + table_size(id), blocks_alignment(id));
}

static uint64_t block_offset(struct shmring_queue *queue, uint64_t id)
{
    return shmring_blocks_offset(queue, id) + shmring_offset_in_chunk(id);
}

static int map_once(struct shmring_queue *queue, _Atomic(char *) *mapping, uint64_t offset, uint64_t size)
{
    char *address, *none = NULL;
    int error = shmring_segment_map(queue->fd, offset, size, &address);
    if (!error && !atomic_compare_exchange_strong_explicit(mapping, &none, address, memory_order_acq_rel,
                                                           memory_order_acquire)) /* MAPPED */
        shmring_segment_unmap(address, size);
    return error;
}

int shmring_map_table(struct shmring_queue *queue, uint64_t id)
{
    _Atomic(char *) *table = &shmring_mappings_of(queue, id)->table;
    if (atomic_load_explicit(table, memory_order_acquire)) /* MAPPED */
        return 0;
    return map_once(queue, table, table_offset(queue, id), table_size(id));
}

int shmring_map_blocks(struct shmring_queue *queue, uint64_t id)
{
    int error = shmring_map_table(queue, id);
    if (error || shmring_block_address(queue, id))
        return error;
    return map_once(queue, &shmring_mappings_of(queue, id)->blocks, shmring_blocks_offset(queue, id),
                    shmring_chunk_span(id));
}

void shmring_unmap_pool(struct shmring_queue *queue)
{
    for (unsigned size_class = 0; size_class < SHMRING_CLASSES; size_class++)
        for (unsigned chunk = 0; chunk < SHMRING_CHUNKS; chunk++) {
            uint64_t id = shmring_block_id(size_class, chunk, 0);
            struct shmring_mappings *mappings = shmring_mappings_of(queue, id);
            /* Relaxed: no other thread uses the handle any more. */
            if (RELAXED(mappings->table)) {
                shmring_segment_unmap(RELAXED(mappings->table), table_size(id));
                shmring_segment_unmap(RELAXED(mappings->blocks), shmring_chunk_span(id));
            }
        }
}

static int commit(struct shmring_queue *queue, uint64_t offset, uint64_t size)
{
    /* First, since we may die half-way. This also turns "never" into "now". TIDY: a tidier that reads it
     * sees the block's size. */
    atomic_fetch_add_explicit(&queue->header->tidy_at, 1, memory_order_release);
    int error = shmring_segment_commit(queue->fd, offset, size);
    if (error) {
        shmring_release_spare_memory(queue);
        if ((error = shmring_segment_commit(queue->fd, offset, size)))
            return error;
    }
    /* Relaxed: only a lower bound. */
    uint64_t known = RELAXED(queue->header->file_size);
    while (known < offset + size &&
           !atomic_compare_exchange_weak_explicit(&queue->header->file_size, &known, offset + size,
                                                  memory_order_relaxed, memory_order_relaxed))
        ;
    return 0;
}

static int add_chunk(struct shmring_queue *queue, uint64_t id)
{
    uint64_t size = table_size(id) + shmring_round_to_pages(blocks_alignment(id) - 1) + shmring_chunk_span(id);
    uint64_t offset = ADD_RELAXED(queue->header->reserved, size), none = 0; /* only uniqueness matters */
    KILL_POINT("chunk_reserved");
    int error = commit(queue, offset, table_size(id));
    KILL_POINT("chunk_committed");
    if (!error && !atomic_compare_exchange_strong_explicit(chunk_entry(queue, id), &none, offset, memory_order_acq_rel,
                                                           memory_order_acquire)) /* CHUNK */
        shmring_segment_discard(queue->fd, offset, table_size(id));
    return error;
}

bool shmring_seize(struct shmring_queue *queue, uint64_t id, uint32_t owner)
{
    if (!atomic_compare_exchange_strong_explicit(&shmring_block(queue, id)->owner, &owner, queue->id,
                                                 memory_order_acquire, memory_order_relaxed)) /* OWNER */
        return false;
    KILL_POINT("block_seized");
    atomic_fetch_or_explicit(busy_word(queue, id), UINT64_C(1) << (id % 64), memory_order_relaxed);
    return true;
}

static bool seize_in_chunk(struct shmring_queue *queue, uint64_t first, uint64_t *id)
{
    _Atomic uint64_t *busy = busy_word(queue, first);
    uint64_t slots = shmring_slots_in_chunk(first);
    uint64_t real_slots = slots < 64 ? (UINT64_C(1) << slots) - 1 : UINT64_MAX;
    for (uint64_t word = 0, words = busy_words(first); word < words; word++)
        for (uint64_t idle = ~RELAXED(busy[word]) & real_slots; idle; idle &= idle - 1) {
            *id = first + word * 64 + (uint64_t)__builtin_ctzll(idle);
            if (shmring_seize(queue, *id, SHMRING_FREE))
                return true;
        }
    return false;
}

/* Lowest first: the same few blocks stay warm, and a burst's surplus falls idle. */
static int seize_lowest(struct shmring_queue *queue, unsigned size_class, uint64_t *id)
{
    for (unsigned chunk = 0; chunk < SHMRING_CHUNKS; chunk++) {
        uint64_t first = shmring_block_id(size_class, chunk, 0);
        int error = shmring_chunk_exists(queue, first) ? 0 : add_chunk(queue, first);
        if (error || (error = shmring_map_table(queue, first)))
            return error;
        if (seize_in_chunk(queue, first, id))
            return 0;
    }
    return -ENOMEM;
}

/* A sweep reads the whole class, so a large one is swept only a few times as it doubles. */
static bool should_sweep_before_using(uint64_t id)
{
    uint64_t slots = shmring_slots_in_chunk(id);
    return slots <= 64 || shmring_slot_of(id) % (slots / 8) == 0;
}

static int seize_warmest(struct shmring_queue *queue, unsigned size_class, uint64_t *id)
{
    int error = seize_lowest(queue, size_class, id);
    if (error || RELAXED(shmring_block(queue, *id)->committed) || !should_sweep_before_using(*id) ||
        !shmring_sweep(queue, size_class))
        return error;
    shmring_free(queue, *id);
    return seize_lowest(queue, size_class, id);
}

void shmring_shrink(struct shmring_queue *queue, uint64_t id, uint64_t size)
{
    /* Noted first: a death in between must not leave a hole that counts as committed. */
    SET_RELAXED(shmring_block(queue, id)->committed, size);
    KILL_POINT("block_shrinking");
    shmring_segment_discard(queue->fd, block_offset(queue, id) + size, shmring_capacity(id) - size);
}

static bool fills_block(uint64_t size, uint64_t committed) { return size >= committed - committed / 4; }

static int resize(struct shmring_queue *queue, uint64_t id, uint64_t size)
{
    struct shmring_block *block = shmring_block(queue, id);
    uint64_t committed = RELAXED(block->committed);
    if (!fills_block(size, committed) && shmring_is_surplus(block, shmring_coarse_now()))
        shmring_shrink(queue, id, size);
    if (size <= committed)
        return 0;
    int error = commit(queue, block_offset(queue, id) + committed, size - committed);
    if (error)
        return error;
    KILL_POINT("block_committed");
    SET_RELAXED(block->committed, size);
    return 1;
}

int shmring_claim(struct shmring_queue *queue, uint64_t size, uint32_t flags, uint64_t *id)
{
    *shmring_shortage() = (struct shmring_shortage){"shared memory", size};
    if (size > shmring_capacity(shmring_block_id(SHMRING_CLASSES - 1, 0, 0)))
        return -ENOMEM;
    uint64_t pages = shmring_round_to_pages(size);
    unsigned size_class = 0;
    while (shmring_capacity(shmring_block_id(size_class, 0, 0)) < pages)
        size_class++;
    int result = seize_warmest(queue, size_class, id);
    if (result)
        return result;
    struct shmring_block *block = shmring_block(queue, *id);
    SET_RELAXED(block->flags, flags);
    SET_RELAXED(block->message, 0);
    SET_RELAXED(block->size, size);
    if ((result = resize(queue, *id, pages)) < 0)
        shmring_free(queue, *id);
    KILL_POINT("block_claimed");
    return result;
}

int shmring_claim_mapped(struct shmring_queue *queue, uint64_t size, uint32_t flags, uint64_t *id)
{
    int fresh = shmring_claim(queue, size, flags, id);
    if (fresh < 0)
        return fresh;
    int error = shmring_map_blocks(queue, *id);
    if (error) {
        shmring_shrink(queue, *id, 0);
        shmring_free(queue, *id);
        return error;
    }
    if (fresh)
        shmring_segment_prefault(shmring_block_address(queue, *id), size);
    return fresh;
}

void shmring_free(struct shmring_queue *queue, uint64_t id)
{
    struct shmring_block *block = shmring_block(queue, id);
    /* Relaxed: nobody else writes our id, or replaces it while we may free the block. */
    if (!queue->id || RELAXED(block->owner) != queue->id)
        return;
    uint32_t flags = RELAXED(block->flags), heir = SHMRING_NOBODY;
    if (!(flags & SHMRING_BLOCK_FORKED)) {
        if (flags & SHMRING_BLOCK_ONE_OFF)
            shmring_shrink(queue, id, 0);
        else if (fills_block(shmring_round_to_pages(RELAXED(block->size)), RELAXED(block->committed)))
            SET_RELAXED(block->needed_at, shmring_coarse_now());
        atomic_fetch_and_explicit(busy_word(queue, id), ~(UINT64_C(1) << (id % 64)), memory_order_relaxed);
        heir = SHMRING_FREE;
    }
    KILL_POINT("block_freeing");
    atomic_store_explicit(&block->owner, heir, memory_order_release); /* OWNER */
}
