/* Where blocks lie in the file, and this process's mappings of them.
 *
 * Blocks are page-aligned and come in power-of-two classes. A class grows by chunks that double and never
 * move. A chunk only reserves file offsets: pages are allocated for the bytes that a block is asked for. */
#ifndef SHMRING_CHUNK_H
#define SHMRING_CHUNK_H

#include "memory/segment.h"

#define SHMRING_SMALL_CLASSES 6                  /* their first chunk spans 1 MiB; the others' is one block */
#define SHMRING_ARENA_OFFSET (UINT64_C(1) << 32) /* in an overlaid file */

/* A block id is its class, its chunk in that class, and its slot in that chunk. */
static inline uint64_t shmring_block_id(unsigned size_class, unsigned chunk, uint64_t slot)
{
    return (uint64_t)size_class << 40 | (uint64_t)chunk << 32 | slot;
}
static inline unsigned shmring_class_of(uint64_t id) { return (unsigned)(id >> 40); }
static inline unsigned shmring_chunk_of(uint64_t id) { return (id >> 32) & 0xff; }
static inline uint64_t shmring_slot_of(uint64_t id) { return (uint32_t)id; }

/* With 64 KiB pages, the smallest classes are never used. */
static inline uint64_t shmring_capacity(uint64_t id)
{
    return UINT64_C(1) << (SHMRING_SMALLEST_SHIFT + shmring_class_of(id));
}

static inline uint64_t shmring_slots_in_chunk(uint64_t id)
{
    unsigned size_class = shmring_class_of(id);
    unsigned first_shift = size_class < SHMRING_SMALL_CLASSES ? SHMRING_SMALL_CLASSES - size_class : 0;
    return UINT64_C(1) << (shmring_chunk_of(id) + first_shift);
}

static inline uint64_t shmring_chunk_span(uint64_t id) { return shmring_slots_in_chunk(id) * shmring_capacity(id); }
static inline uint64_t shmring_offset_in_chunk(uint64_t id) { return shmring_slot_of(id) * shmring_capacity(id); }

/* In an overlaid file, this chunk and the later ones of its class lie one after another in the arena. */
static inline uint64_t shmring_first_arena_chunk(unsigned size_class)
{
    return shmring_block_id(size_class, size_class < SHMRING_SMALL_CLASSES, 0);
}

static inline bool shmring_is_in_arena(const struct shmring_segment *segment, uint64_t id)
{
    return segment->header->is_overlaid && id >= shmring_first_arena_chunk(shmring_class_of(id));
}

static inline struct shmring_mappings *shmring_mappings_of(struct shmring_segment *segment, uint64_t id)
{
    return &segment->mappings[shmring_class_of(id)][shmring_chunk_of(id)];
}

/* The table must be mapped. */
static inline struct shmring_block *shmring_block(struct shmring_segment *segment, uint64_t id)
{
    char *table = atomic_load_explicit(&shmring_mappings_of(segment, id)->table, memory_order_acquire); /* MAPPED */
    return (struct shmring_block *)table + shmring_slot_of(id);
}

/* The word that holds a block's busy bit. The table must be mapped. */
static inline _Atomic uint64_t *shmring_busy_word(struct shmring_segment *segment, uint64_t id)
{
    struct shmring_block *past_table = shmring_block(segment, id) - shmring_slot_of(id) + shmring_slots_in_chunk(id);
    return (_Atomic uint64_t *)past_table + shmring_slot_of(id) / 64;
}

/* Returns NULL until the chunk is mapped. */
static inline char *shmring_block_address(struct shmring_segment *segment, uint64_t id)
{
    char *blocks = atomic_load_explicit(&shmring_mappings_of(segment, id)->blocks, memory_order_acquire); /* MAPPED */
    return blocks ? blocks + shmring_offset_in_chunk(id) : NULL;
}

static inline _Atomic uint64_t *shmring_chunk_entry(const struct shmring_segment *segment, uint64_t id)
{
    return &segment->header->chunks[shmring_class_of(id)][shmring_chunk_of(id)];
}

/* Returns 0 if the chunk does not exist yet. */
static inline uint64_t shmring_table_offset(const struct shmring_segment *segment, uint64_t id)
{
    return atomic_load_explicit(shmring_chunk_entry(segment, id), memory_order_acquire); /* CHUNK */
}

uint64_t shmring_table_size(uint64_t id);
/* The file offsets that a new chunk needs. */
uint64_t shmring_chunk_reservation(const struct shmring_segment *segment, uint64_t id);
uint64_t shmring_block_offset(const struct shmring_segment *segment, uint64_t id);

int shmring_map_table(struct shmring_segment *segment, uint64_t id);
/* Maps the table too. */
int shmring_map_blocks(struct shmring_segment *segment, uint64_t id);
void shmring_unmap_chunks(struct shmring_segment *segment);

#endif
