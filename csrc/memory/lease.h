/* Blocks that user code can see. A lease lasts through forks, and after its segment is detached. */
#ifndef SHMRING_LEASE_H
#define SHMRING_LEASE_H

#include "memory/lineage.h"
#include "memory/segment.h"

struct shmring_lease {
    char *data; /* NULL once it has ended */
    uint64_t id, size;
    struct shmring_lineage opened_at;
};

/* Starts a lease on a block that the caller owns. */
int shmring_lease_open(struct shmring_segment *segment, struct shmring_lease *lease, uint64_t id);
/* Ends it and frees the block. */
void shmring_lease_close(struct shmring_segment *segment, struct shmring_lease *lease);

/* Whether the block holds what the lease shows, and no other process can see it. */
bool shmring_lease_is_exclusive(struct shmring_segment *segment, const struct shmring_lease *lease);
/* Ends such a lease, and leaves the block with the caller. */
void shmring_lease_detach(struct shmring_segment *segment, struct shmring_lease *lease);

#endif
