/* The shared file: its name, pages, mappings and byte locks. With sync.c, all that is particular to Linux.
 * Failures are negative errno values. Every descriptor is close-on-exec. */
#ifndef SHMRING_SEGMENT_H
#define SHMRING_SEGMENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What this thread was last refused, for the error message. */
struct shmring_shortage {
    const char *resource;
    uint64_t bytes;
};
struct shmring_shortage *shmring_shortage(void);

#define SHMRING_HUGE_PAGE (UINT64_C(2) << 20)

static inline uint64_t shmring_round_up(uint64_t bytes, uint64_t power_of_two)
{
    return (bytes + power_of_two - 1) & -power_of_two;
}

uint64_t shmring_round_to_pages(uint64_t bytes);

/* An empty file with no name. A nameable one lives in /dev/shm. */
int shmring_segment_create(bool nameable);
int shmring_segment_link(int fd, const char *name);
/* -EPERM if another user owns the file or can write it. */
int shmring_segment_open(const char *name);
/* -ENOENT also if a newer file has taken the name. */
int shmring_segment_unlink(const char *name, uint64_t inode);
/* A new open file description, whose locks are its own. */
int shmring_segment_reopen(int fd);

struct shmring_file_status {
    uint64_t inode, length, committed;
};
/* All zeros if it fails. */
struct shmring_file_status shmring_segment_status(int fd);

int shmring_segment_commit(int fd, uint64_t offset, uint64_t size);
void shmring_segment_discard(int fd, uint64_t offset, uint64_t size);

int shmring_segment_map(int fd, uint64_t offset, uint64_t size, char **address);
void shmring_segment_unmap(void *address, uint64_t size);
/* Takes a range's page faults in one call. */
void shmring_segment_prefault(void *address, uint64_t size);
/* Turns a mapping copy-on-write, in place. A limit on private memory may refuse it. */
bool shmring_segment_make_private(int fd, uint64_t offset, uint64_t size, void *address);
void shmring_segment_drop_private_pages(void *address, uint64_t size);

/* Shared locks on byte numbers. They last until the description's last descriptor closes. */
int shmring_segment_lock(int fd, uint64_t first, uint64_t count);
void shmring_segment_unlock(int fd, uint64_t first, uint64_t count);
/* Where another description's lock on any of them ends, or 0 if there is none. If in doubt, there is one. */
uint64_t shmring_segment_find_lock(int fd, uint64_t first, uint64_t count);

#endif
