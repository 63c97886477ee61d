/* Making, opening and closing a queue, and its statistics. Failures are negative errno values. */
#ifndef SHMRING_QUEUE_H
#define SHMRING_QUEUE_H

#include "queue/handle.h"

struct shmring_stats {
    uint64_t depth, queued_bytes, leased_bytes, committed_bytes, pickled, oversize, put_waits, get_waits;
    uint64_t handed_over_bytes, copied_bytes;
};

/* `name` may be NULL. */
int shmring_create(struct shmring_queue **queue, struct shmring_settings settings, const char *name);
/* Takes over `fd`, even when it fails. */
int shmring_open(struct shmring_queue **queue, int fd);
/* No lease may be open. */
void shmring_close(struct shmring_queue *queue);

struct shmring_stats shmring_read_stats(struct shmring_queue *queue);
void shmring_count_routes(struct shmring_queue *queue, uint64_t pickled, uint64_t oversize, uint64_t handed_over_bytes,
                          uint64_t copied_bytes);

#endif
