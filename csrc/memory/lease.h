/* Blocks that user code can see, and what becomes of them at a fork.
 *
 * Leases point into views: mappings that nothing else uses. A fork turns each view that has leases
 * copy-on-write, so neither side sees the other's writes, and later leases get a new view. Pages that
 * nobody wrote still come from the file, so the child pins its blocks, with byte locks that die with it. */
#ifndef SHMRING_LEASE_H
#define SHMRING_LEASE_H

#include "queue/queue.h"

struct shmring_lease {
    char *data;
    uint64_t id, size;
    uint32_t holder; /* who opened it: not us, if we inherited it */
    bool forked;
    struct shmring_view *view;
    struct shmring_lease *previous, *next;
};

int shmring_map_view(struct shmring_queue *queue, uint64_t id);
void shmring_unmap_views(struct shmring_queue *queue);

/* Starts a lease on a block that the caller owns. It must not move until it ends. */
int shmring_lease_open(struct shmring_queue *queue, struct shmring_lease *lease, uint64_t id);
/* Ends it and frees the block; `for_good` gives its memory back too, for when no more traffic may come. */
void shmring_lease_close(struct shmring_queue *queue, struct shmring_lease *lease, bool for_good);
/* Ends a lease that no fork has met, leaving the block with the caller. */
void shmring_lease_surrender(struct shmring_queue *queue, struct shmring_lease *lease);

/* Readies the open leases for a fork. Returns the descriptor that the child must keep, or -1. */
int shmring_bequeath_leases(struct shmring_queue *queue);
/* The id after the run of pinned blocks that holds this one, or 0 if it is not pinned. */
uint64_t shmring_find_pin(struct shmring_queue *queue, uint64_t id);

#endif
