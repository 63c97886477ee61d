/* This process's forks, and whether any process that came from them still lives.
 *
 * Each child inherits a lock on its fork's number, in one file that the whole process shares. The file's
 * descriptor also serves as a spare, for when no other is free. The caller keeps these calls apart. */
#ifndef SHMRING_LINEAGE_H
#define SHMRING_LINEAGE_H

#include "os/presence.h"

struct shmring_lineage {
    uint32_t generation; /* one more than the parent's */
    uint64_t forks;      /* those made while any lease was open */
};
extern struct shmring_lineage shmring_lineage;

/* The descriptor stays open while anything retains it. `*is_retained` makes both calls idempotent. */
void shmring_lineage_retain(bool *is_retained);
void shmring_lineage_release(bool *is_retained);

/* Counts a fork that is about to happen. */
void shmring_lineage_add_fork(void);
void shmring_lineage_after_fork(bool is_child);
/* Whether a process lives that descends from a fork after the first `forks`. If in doubt, one does. */
bool shmring_has_descendants_since(uint64_t forks);

/* As shmring_presence_hold, but it works also when no descriptor is free. */
int shmring_hold_with_spare(int fd, const struct shmring_range *ranges, size_t count, bool is_inherited, void **anchor);

#endif
