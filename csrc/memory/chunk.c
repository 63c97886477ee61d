#include "memory/chunk.h"

#include "os/mapping.h"

uint64_t shmring_table_size(uint64_t id)
{
    uint64_t slots = shmring_slots_in_chunk(id);
    return shmring_round_to_pages(slots * sizeof(struct shmring_block) + (slots + 63) / 64 * 8);
}

/* Blocks that can hold huge pages start on one. */
static uint64_t blocks_alignment(uint64_t id)
{
    return shmring_capacity(id) < SHMRING_HUGE_PAGE ? 1 : SHMRING_HUGE_PAGE;
}

uint64_t shmring_chunk_reservation(const struct shmring_segment *segment, uint64_t id)
{
    uint64_t blocks = shmring_round_to_pages(blocks_alignment(id) - 1) + shmring_chunk_span(id);
    return shmring_table_size(id) + (shmring_is_in_arena(segment, id) ? 0 : blocks);
}

static uint64_t blocks_offset(const struct shmring_segment *segment, uint64_t id)
{
    if (!shmring_is_in_arena(segment, id))
        return shmring_round_up(shmring_table_offset(segment, id) + shmring_table_size(id), blocks_alignment(id));
    /* Chunks double, so those before this one add up to its span less the first one's. */
    uint64_t first = shmring_first_arena_chunk(shmring_class_of(id));
    return SHMRING_ARENA_OFFSET + shmring_chunk_span(id) - shmring_chunk_span(first);
}

uint64_t shmring_block_offset(const struct shmring_segment *segment, uint64_t id)
{
    return blocks_offset(segment, id) + shmring_offset_in_chunk(id);
}

static int map_once(struct shmring_segment *segment, _Atomic(char *) *mapping, uint64_t offset, uint64_t size)
{
    char *address, *none = NULL;
    int error = shmring_map(segment->fd, offset, size, &address);
    if (!error && !atomic_compare_exchange_strong_explicit(mapping, &none, address, memory_order_acq_rel,
                                                           memory_order_acquire)) /* MAPPED */
        shmring_unmap(address, size);
    return error;
}

int shmring_map_table(struct shmring_segment *segment, uint64_t id)
{
    _Atomic(char *) *table = &shmring_mappings_of(segment, id)->table;
    if (atomic_load_explicit(table, memory_order_acquire)) /* MAPPED */
        return 0;
    return map_once(segment, table, shmring_table_offset(segment, id), shmring_table_size(id));
}

int shmring_map_blocks(struct shmring_segment *segment, uint64_t id)
{
    int error = shmring_map_table(segment, id);
    if (error || shmring_block_address(segment, id))
        return error;
    return map_once(segment, &shmring_mappings_of(segment, id)->blocks, blocks_offset(segment, id),
                    shmring_chunk_span(id));
}

void shmring_unmap_chunks(struct shmring_segment *segment)
{
    for (unsigned size_class = 0; size_class < SHMRING_CLASSES; size_class++)
        for (unsigned chunk = 0; chunk < SHMRING_CHUNKS; chunk++) {
            uint64_t id = shmring_block_id(size_class, chunk, 0);
            struct shmring_mappings *mappings = shmring_mappings_of(segment, id);
            /* Relaxed: no other thread uses the handle any more. */
            if (RELAXED(mappings->table)) {
                shmring_unmap(RELAXED(mappings->table), shmring_table_size(id));
                shmring_unmap(RELAXED(mappings->blocks), shmring_chunk_span(id));
            }
        }
}
