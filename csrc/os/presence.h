/* Showing other processes that this one lives, by shared locks on a file's byte numbers.
 *
 * The locks belong to an open file description that only an anchor (see mapping.h) refers to. So they cost
 * no descriptor, and last until every process that has the anchor has unmapped it, called exec or died. */
#ifndef SHMRING_PRESENCE_H
#define SHMRING_PRESENCE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct shmring_range {
    uint64_t first, count;
};

/* It needs one free descriptor while it runs. */
int shmring_presence_hold(int fd, const struct shmring_range *ranges, size_t count, bool is_inherited, void **anchor);
/* Locks a range for as long as any descriptor or mapping refers to the description that `fd` has. */
int shmring_presence_mark(int fd, struct shmring_range range);
/* Returns where a lock on any byte of the range ends, or 0 if there is none. If in doubt, there is one. */
uint64_t shmring_presence_find(int fd, uint64_t first, uint64_t count);

#endif
