/* Mappings of a shared file. Offsets and sizes are whole pages. */
#ifndef SHMRING_MAPPING_H
#define SHMRING_MAPPING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SHMRING_HUGE_PAGE (UINT64_C(2) << 20)

static inline uint64_t shmring_round_up(uint64_t bytes, uint64_t power_of_two)
{
    return (bytes + power_of_two - 1) & -power_of_two;
}

uint64_t shmring_round_to_pages(uint64_t bytes);

int shmring_map(int fd, uint64_t offset, uint64_t size, char **address);
/* Does nothing if the address is NULL. */
void shmring_unmap(void *address, uint64_t size);
/* Takes a range's page faults in one call. */
void shmring_prefault(void *address, uint64_t size);
/* Frees the file's pages behind a shared mapping. */
bool shmring_discard_mapped(void *address, uint64_t size);

/* These replace a mapping in place, atomically for other threads. A limit on private memory may refuse one
 * that is copy-on-write. */
bool shmring_remap_shared(int fd, uint64_t offset, uint64_t size, void *address);
bool shmring_remap_private(int fd, uint64_t offset, uint64_t size, void *address);
/* Undoes the writes to a copy-on-write range. It fails if the range is locked in memory. */
bool shmring_drop_private_pages(void *address, uint64_t size);

/* An anchor is one inaccessible page of a file. It keeps the open file description alive without a
 * descriptor, and copy-on-write mappings can be made from it. */
int shmring_map_anchor(int fd, bool is_inherited, void **anchor);
/* Sets it to NULL, which it may already be. */
void shmring_unmap_anchor(void **anchor);
/* The anchor may move. */
bool shmring_remap_private_from(void **anchor, uint64_t offset, uint64_t size, void *address);
/* Maps a file's first `size` bytes, given a shared mapping of its start. Returns NULL if it fails. */
char *shmring_map_again(void *start, uint64_t size);

#endif
