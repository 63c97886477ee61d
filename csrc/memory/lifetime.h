/* A segment's life in this process: from opening it, through forks, to closing it. */
#ifndef SHMRING_LIFETIME_H
#define SHMRING_LIFETIME_H

#include "memory/segment.h"

/* Formats the file if it `is_new`, and maps it. Takes over `fd`, even when it fails. */
int shmring_segment_open(struct shmring_segment **segment, const struct shmring_channel *channel, int fd, bool is_new);
/* Leaves the file and closes its descriptor. The header stays readable, and open leases stay valid. If they
 * cannot be pinned, nothing changes. */
void shmring_segment_detach(struct shmring_segment *segment);
/* No lease may be open. */
void shmring_segment_close(struct shmring_segment *segment);

/* For pthread_atfork. */
void shmring_before_fork(void);
void shmring_after_fork_in_parent(void);
void shmring_after_fork_in_child(void);
/* In a child: why its inherited leases are unsafe to use, or NULL if they are safe. */
const char *shmring_fork_failure(void);

#endif
