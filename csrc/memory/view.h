/* The mapping of a chunk that user code sees. A chunk has one, which nothing else uses.
 *
 * Before a fork, the leased slots turn copy-on-write in place, so neither side sees the other's writes. They
 * turn shared again when they are released. Each run of such slots costs the process a mapping, so if there
 * would be many, the slots between them are copy-on-write too. Those still show what the file holds. */
#ifndef SHMRING_VIEW_H
#define SHMRING_VIEW_H

#include "memory/chunk.h"

struct shmring_view {
    uint64_t id; /* of the chunk's first block */
    char *blocks;
    uint64_t first, end; /* the slots that are mapped: all of them, until the segment is detached */
    uint64_t leases, private_runs;
    uint64_t *is_leased, *is_private; /* bitmaps */
};

int shmring_map_view(struct shmring_segment *segment, uint64_t id);
/* Returns the view after `previous`, or the first if that is NULL; NULL at the end. */
struct shmring_view *shmring_next_view(struct shmring_segment *segment, const struct shmring_view *previous);

/* Marks a block as leased and returns its address, or NULL. The view must be mapped. */
char *shmring_view_open(struct shmring_segment *segment, uint64_t id);
void shmring_view_close(struct shmring_segment *segment, uint64_t id);
/* Whether writes to the block stay in this process. */
bool shmring_view_is_private(struct shmring_segment *segment, uint64_t id);

/* Turns every leased slot copy-on-write. Returns false if the system refuses. */
bool shmring_make_views_private(struct shmring_segment *segment);
/* Unmaps all but the range that each view's leases span. */
void shmring_trim_views(struct shmring_segment *segment);

#endif
