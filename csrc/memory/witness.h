/* Watching a channel's blocks without counting as one of those who have the channel open. */
#ifndef SHMRING_WITNESS_H
#define SHMRING_WITNESS_H

#include "memory/segment.h"

/* Call it for each new open file description of a channel, so that a witness can tell that it is open. */
void shmring_mark_open(int fd);
/* The witness is a segment of its own, which must be closed. */
int shmring_witness_open(struct shmring_segment **witness, const struct shmring_segment *segment);
/* Copies the start of a block and returns its size; or returns 0 if the block is free, or nobody can read it again. */
int64_t shmring_witness_peek(struct shmring_segment *witness, uint64_t id, void *data, size_t size);

#endif
