/* Keeping blocks from being reused when their owner no longer speaks for them.
 *
 * A forked child reads its inherited arrays from the file, and so does a process that has detached. Each pins
 * those blocks, with presence locks on their ids. A pin counts only for a block that is flagged as pinnable. */
#ifndef SHMRING_PINS_H
#define SHMRING_PINS_H

#include "memory/segment.h"

/* Flags every block that this process leases. */
void shmring_make_leases_pinnable(struct shmring_segment *segment);
/* Pins them, for as long as any process has the anchor. Children inherit it. */
int shmring_pin_leases(struct shmring_segment *segment, void **anchor);
/* The same, in place of the segment's present pins, which stay if it fails. */
int shmring_renew_pins(struct shmring_segment *segment);
/* Whether this process leases a block, or any process pins one. */
bool shmring_has_kept_blocks(struct shmring_segment *segment);
/* Returns the id after the run of pinned blocks that holds this one, or 0 if it is not pinned. */
uint64_t shmring_find_pin(struct shmring_segment *segment, uint64_t id);

#endif
