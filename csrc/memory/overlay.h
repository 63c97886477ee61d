/* Reusing memory across size classes, for systems that cannot punch holes and so never take any back.
 *
 * There, all classes lie over one range of the file, the arena. A block may be used only while no block that
 * overlaps it is busy. The lowest such block is taken first, as in a buddy allocator. Positions count bytes
 * from the arena's start. */
#ifndef SHMRING_OVERLAY_H
#define SHMRING_OVERLAY_H

#include "memory/segment.h"

/* Returns the id of the class's block at a position. Its chunk may not exist, or be past the last one. */
uint64_t shmring_overlay_block(unsigned size_class, uint64_t position);
/* Where a search of the class should start. */
uint64_t shmring_overlay_start(struct shmring_segment *segment, unsigned size_class);
/* Advances `*position` to the class's next block that seems usable. */
int shmring_overlay_search(struct shmring_segment *segment, unsigned size_class, uint64_t *position);
/* Takes that block, whose table must be mapped, unless it or an overlapping one is busy after all. */
bool shmring_overlay_try_acquire(struct shmring_segment *segment, unsigned size_class, uint64_t position);
/* Counts each of the arena's committed bytes once. */
uint64_t shmring_overlay_committed_bytes(struct shmring_segment *segment);

#endif
