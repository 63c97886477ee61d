/* Page-aligned blocks in power-of-two classes. A block's class only reserves file offsets: memory is
 * committed for the bytes that are asked for. Nothing here takes a lock. */
#ifndef SHMRING_POOL_H
#define SHMRING_POOL_H

#include "queue/queue.h"
#include "os/event.h"

/* Memory that has gone unused for this long goes back to the system. */
#define SHMRING_SURPLUS_AGE (1500 * SHMRING_MILLISECOND)

/* A block id is its class, its chunk in that class, and its slot in that chunk. */
static inline uint64_t shmring_block_id(unsigned size_class, unsigned chunk, uint64_t slot)
{
    return (uint64_t)size_class << 40 | (uint64_t)chunk << 32 | slot;
}
static inline unsigned shmring_class_of(uint64_t id) { return (unsigned)(id >> 40); }
static inline unsigned shmring_chunk_of(uint64_t id) { return (id >> 32) & 0xff; }
static inline uint64_t shmring_slot_of(uint64_t id) { return (uint32_t)id; }

/* With 64 KiB pages, the smallest classes are simply never used. */
static inline uint64_t shmring_capacity(uint64_t id)
{
    return UINT64_C(1) << (SHMRING_SMALLEST_SHIFT + shmring_class_of(id));
}

/* A class's first chunk spans 1 MiB, or one block. */
static inline uint64_t shmring_slots_in_chunk(uint64_t id)
{
    unsigned size_class = shmring_class_of(id);
    return UINT64_C(1) << (shmring_chunk_of(id) + (size_class < 6 ? 6 - size_class : 0));
}

static inline uint64_t shmring_chunk_span(uint64_t id) { return shmring_slots_in_chunk(id) * shmring_capacity(id); }
static inline uint64_t shmring_offset_in_chunk(uint64_t id) { return shmring_slot_of(id) * shmring_capacity(id); }

static inline struct shmring_mappings *shmring_mappings_of(struct shmring_queue *queue, uint64_t id)
{
    return &queue->mappings[shmring_class_of(id)][shmring_chunk_of(id)];
}

/* The table must be mapped. */
static inline struct shmring_block *shmring_block(struct shmring_queue *queue, uint64_t id)
{
    char *table = atomic_load_explicit(&shmring_mappings_of(queue, id)->table, memory_order_acquire); /* MAPPED */
    return (struct shmring_block *)table + shmring_slot_of(id);
}

/* NULL until the chunk is mapped. */
static inline char *shmring_block_address(struct shmring_queue *queue, uint64_t id)
{
    char *blocks = atomic_load_explicit(&shmring_mappings_of(queue, id)->blocks, memory_order_acquire); /* MAPPED */
    return blocks ? blocks + shmring_offset_in_chunk(id) : NULL;
}

/* Clocks differ between time namespaces, so a time far ahead counts as old too. */
static inline bool shmring_is_surplus(struct shmring_block *block, int64_t now)
{
    int64_t age = now - RELAXED(block->needed_at);
    return age > SHMRING_SURPLUS_AGE || age < -SHMRING_SURPLUS_AGE;
}

bool shmring_chunk_exists(struct shmring_queue *queue, uint64_t id);
/* The file offset of the chunk's first block. */
uint64_t shmring_blocks_offset(struct shmring_queue *queue, uint64_t id);
int shmring_map_table(struct shmring_queue *queue, uint64_t id);
/* Maps the table too. */
int shmring_map_blocks(struct shmring_queue *queue, uint64_t id);
void shmring_unmap_pool(struct shmring_queue *queue);

/* Makes the caller the owner of a block with `size` committed bytes. Returns 1 if some are fresh, else 0. */
int shmring_claim(struct shmring_queue *queue, uint64_t size, uint32_t flags, uint64_t *id);
/* The same, mapped for writing through shmring_block_address. */
int shmring_claim_mapped(struct shmring_queue *queue, uint64_t size, uint32_t flags, uint64_t *id);
/* Takes a block from `owner`, who is dead or SHMRING_FREE. */
bool shmring_seize(struct shmring_queue *queue, uint64_t id, uint32_t owner);
/* Gives an owned block's memory past `size` bytes back to the system. */
void shmring_shrink(struct shmring_queue *queue, uint64_t id, uint64_t size);
/* Does nothing unless the caller owns the block. */
void shmring_free(struct shmring_queue *queue, uint64_t id);

#endif
