#define _GNU_SOURCE
#include "os/mapping.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "os/failure.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

#define READ_WRITE (PROT_READ | PROT_WRITE)

uint64_t shmring_round_to_pages(uint64_t bytes) { return shmring_round_up(bytes, (uint64_t)getpagesize()); }

static bool remap(int fd, uint64_t offset, uint64_t size, void *address, int flags)
{
    if (mmap(address, size, READ_WRITE, flags | MAP_FIXED, fd, (off_t)offset) == MAP_FAILED)
        return false;
    madvise(address, size, MADV_DONTDUMP); /* a core dump would read, and so fill, every hole */
    return true;
}

bool shmring_remap_shared(int fd, uint64_t offset, uint64_t size, void *address)
{
    return remap(fd, offset, size, address, MAP_SHARED);
}

bool shmring_remap_private(int fd, uint64_t offset, uint64_t size, void *address)
{
    if (remap(fd, offset, size, address, MAP_PRIVATE | MAP_NORESERVE))
        return true;
    shmring_remap_shared(fd, offset, size, address); /* older kernels have dropped the old mapping by now */
    return false;
}

int shmring_map(int fd, uint64_t offset, uint64_t size, char **address)
{
    /* A huge page is only mapped whole at an aligned address, so start from a larger range. */
    uint64_t slack = size >= SHMRING_HUGE_PAGE && offset % SHMRING_HUGE_PAGE == 0 ? SHMRING_HUGE_PAGE : 0;
    char *range = mmap(NULL, size + slack, READ_WRITE, MAP_SHARED, fd, (off_t)offset);
    if (range == MAP_FAILED)
        return shmring_short_of(errno, "address space", size);
    uint64_t lead = slack ? -(uintptr_t)range % slack : 0;
    if (!slack) {
        madvise(range, size, MADV_DONTDUMP);
    } else if (shmring_remap_shared(fd, offset, size, range + lead)) {
        munmap(range, lead);
        munmap(range + lead + size, slack - lead);
    } else {
        munmap(range, size + slack);
        return shmring_short_of(ENOMEM, "address space", size);
    }
    *address = range + lead;
    return 0;
}

void shmring_unmap(void *address, uint64_t size)
{
    if (address && size)
        munmap(address, size);
}

void shmring_prefault(void *address, uint64_t size) { madvise(address, size, MADV_POPULATE_WRITE); }

bool shmring_discard_mapped(void *address, uint64_t size) { return madvise(address, size, MADV_REMOVE) == 0; }

bool shmring_drop_private_pages(void *address, uint64_t size) { return madvise(address, size, MADV_DONTNEED) == 0; }

int shmring_map_anchor(int fd, bool is_inherited, void **anchor)
{
    uint64_t page = shmring_round_to_pages(1);
    void *address = mmap(NULL, page, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE, fd, 0);
    if (address == MAP_FAILED)
        return shmring_short_of(errno, "address space", page);
    if (!is_inherited)
        madvise(address, page, MADV_DONTFORK);
    *anchor = address;
    return 0;
}

void shmring_unmap_anchor(void **anchor)
{
    shmring_unmap(*anchor, shmring_round_to_pages(1));
    *anchor = NULL;
}

bool shmring_remap_private_from(void **anchor, uint64_t offset, uint64_t size, void *address)
{
    /* The anchor grows until it covers the range, which is then moved into place. */
    uint64_t page = shmring_round_to_pages(1);
    char *grown = mremap(*anchor, page, offset + size, MREMAP_MAYMOVE);
    if (grown == MAP_FAILED)
        return false;
    *anchor = grown;
    bool is_moved = mprotect(grown + offset, size, READ_WRITE) == 0 &&
                    mremap(grown + offset, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, address) != MAP_FAILED;
    shmring_unmap(grown + page, offset - page + (is_moved ? 0 : size));
    madvise(address, size, MADV_DONTDUMP);
    return is_moved;
}

char *shmring_map_again(void *start, uint64_t size)
{
    char *address = mremap(start, 0, size, MREMAP_MAYMOVE);
    return address == MAP_FAILED ? NULL : address;
}
