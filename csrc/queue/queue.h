/* Making, opening and closing a queue, and its statistics. Failures are negative errno values. */
#ifndef SHMRING_QUEUE_H
#define SHMRING_QUEUE_H

#include "queue/handle.h"

struct shmring_stats {
    uint64_t depth, queued_bytes, leased_bytes, committed_bytes, pickled, oversize, put_waits, get_waits;
    uint64_t handed_over_bytes, copied_bytes, dropped;
};

/* `name` may be NULL. */
int shmring_create(struct shmring_queue **queue, struct shmring_settings settings, const char *name);
/* Takes over the descriptors, even when it fails. A named queue's `doorbell` is -1. */
int shmring_open(struct shmring_queue **queue, int fd, int doorbell);
int shmring_unlink(struct shmring_queue *queue, const char *name);
/* Gives up the descriptors. Counts stay readable, and open leases stay valid. */
void shmring_detach(struct shmring_queue *queue);
/* No lease may be open. */
void shmring_close(struct shmring_queue *queue);

/* For channels that are made of queues: points a zeroed handle at one of a file's queues, and sets up a new one. */
void shmring_bind(struct shmring_queue *queue, struct shmring_segment *segment, unsigned index, int doorbell,
                  enum shmring_role role);
int shmring_initialize(struct shmring_queue *queue, struct shmring_settings settings);

struct shmring_stats shmring_read_stats(struct shmring_queue *queue);
void shmring_count_routes(struct shmring_queue *queue, uint64_t pickled, uint64_t oversize, uint64_t handed_over_bytes,
                          uint64_t copied_bytes);

#endif
