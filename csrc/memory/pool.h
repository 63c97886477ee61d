/* Allocating blocks. Nothing here takes a lock. */
#ifndef SHMRING_POOL_H
#define SHMRING_POOL_H

#include "memory/segment.h"

/* Makes the caller the owner of a block with `size` committed bytes. Returns 1 if some are fresh, else 0. */
int shmring_claim(struct shmring_segment *segment, uint64_t size, uint32_t flags, uint64_t *id);
/* The same, mapped for writing through shmring_block_address. */
int shmring_claim_mapped(struct shmring_segment *segment, uint64_t size, uint32_t flags, uint64_t *id);
/* The same, starting with a copy of the data and with `spare` bytes behind it. It maps no block, so it works
 * when address space is short. */
int shmring_claim_copy(struct shmring_segment *segment, const void *data, uint64_t size, uint64_t spare, uint32_t flags,
                       uint64_t *id);

#endif
