/* How full the ring is, read without a lock. */
#ifndef SHMRING_DEPTH_H
#define SHMRING_DEPTH_H

#include "queue/handle.h"

uint64_t shmring_depth(struct shmring_queue *queue);
uint64_t shmring_queued_bytes(struct shmring_queue *queue);
/* Returns what shmring_put would say of room. */
int shmring_check_room(struct shmring_queue *queue, uint64_t count);

#endif
