#define _GNU_SOURCE
#include "os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define SHM_FOLDER "/dev/shm"
/* Older kernels undo a whole fallocate when a signal arrives, so a long one might never finish. */
#define COMMIT_STEP (UINT64_C(2) << 20)
#define COLLAPSE_STEP (UINT64_C(64) << 20)

struct path {
    char text[sizeof SHM_FOLDER + NAME_MAX + 2];
};

static struct path path_of_name(const char *name)
{
    struct path path;
    snprintf(path.text, sizeof path.text, SHM_FOLDER "/%s", name);
    return path;
}

static struct path path_of_descriptor(int fd)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

static int or_errno(long result) { return result < 0 ? -errno : (int)result; }

struct shmring_shortage *shmring_shortage(void)
{
    static _Thread_local struct shmring_shortage shortage;
    return &shortage;
}

static int refused(int error, const char *resource, uint64_t bytes)
{
    *shmring_shortage() = (struct shmring_shortage){resource, bytes};
    return -error;
}

uint64_t shmring_round_to_pages(uint64_t bytes) { return shmring_round_up(bytes, (uint64_t)getpagesize()); }

int shmring_segment_create(bool nameable)
{
    if (!nameable) {
        int fd = or_errno(syscall(SYS_memfd_create, "queue", MFD_CLOEXEC));
        if (fd != -ENOSYS && fd != -EPERM && fd != -EACCES)
            return fd;
    }
    /* What shm_open makes, but nameless until it is whole: a creator that dies leaves nothing. */
    return or_errno(open(SHM_FOLDER, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
}

int shmring_segment_link(int fd, const char *name)
{
    struct path from = path_of_descriptor(fd), to = path_of_name(name);
    return or_errno(linkat(AT_FDCWD, from.text, AT_FDCWD, to.text, AT_SYMLINK_FOLLOW));
}

int shmring_segment_open(const char *name)
{
    struct path path = path_of_name(name);
    int fd = or_errno(open(path.text, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    struct stat status;
    if (fd < 0 || (fstat(fd, &status) == 0 && status.st_uid == geteuid() && !(status.st_mode & 022)))
        return fd;
    close(fd);
    return -EPERM;
}

int shmring_segment_unlink(const char *name, uint64_t inode)
{
    struct path path = path_of_name(name);
    struct stat named;
    return stat(path.text, &named) == 0 && named.st_ino != inode ? -ENOENT : or_errno(unlink(path.text));
}

int shmring_segment_reopen(int fd)
{
    struct path path = path_of_descriptor(fd);
    return or_errno(open(path.text, O_RDONLY | O_CLOEXEC));
}

struct shmring_file_status shmring_segment_status(int fd)
{
    struct stat status = {0};
    fstat(fd, &status);
    return (struct shmring_file_status){status.st_ino, (uint64_t)status.st_size, (uint64_t)status.st_blocks * 512};
}

/* The kernel would answer such a request with the OOM killer, not with an error. */
static bool exceeds_all_memory(uint64_t size)
{
    struct sysinfo machine;
    return size > COMMIT_STEP && sysinfo(&machine) == 0 &&
           size / machine.mem_unit > machine.totalram + machine.totalswap;
}

/* Huge pages are several times cheaper to get, map and give back. Shared memory has them switched off by
 * default, but since Linux 6.1 a range that has a page in it can be turned into one. Failing is harmless. */
static void try_huge_pages(int fd, uint64_t offset, uint64_t size)
{
    uint64_t first = shmring_round_up(offset, SHMRING_HUGE_PAGE), end = (offset + size) & -SHMRING_HUGE_PAGE;
    char *address = NULL;
    if (first >= end || shmring_segment_map(fd, first, end - first, &address))
        return;
    /* In steps, because the call cannot be interrupted. */
    for (uint64_t step = first, stop; step < end; step = stop) {
        stop = end - step < COLLAPSE_STEP ? end : step + COLLAPSE_STEP;
        for (uint64_t at = step; at < stop && fallocate(fd, 0, (off_t)(at + SHMRING_HUGE_PAGE - 1), 1) == 0;)
            at += SHMRING_HUGE_PAGE;
        if (madvise(address + (step - first), stop - step, MADV_COLLAPSE))
            break;
    }
    munmap(address, end - first);
}

int shmring_segment_commit(int fd, uint64_t offset, uint64_t size)
{
    if (exceeds_all_memory(size))
        return refused(ENOMEM, "shared memory", size);
    try_huge_pages(fd, offset, size);
    for (uint64_t done = 0; done < size;) {
        uint64_t step = size - done < COMMIT_STEP ? size - done : COMMIT_STEP;
        if (fallocate(fd, 0, (off_t)(offset + done), (off_t)step) == 0) {
            done += step;
        } else if (errno != EINTR) {
            int error = errno;
            shmring_segment_discard(fd, offset, size);
            return refused(error, error == ENOSPC ? "space in " SHM_FOLDER : "shared memory", size);
        }
    }
    return 0;
}

void shmring_segment_discard(int fd, uint64_t offset, uint64_t size)
{
    if (size)
        (void)!fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size);
}

int shmring_segment_map(int fd, uint64_t offset, uint64_t size, char **address)
{
    /* A huge page is only mapped whole at an aligned address, so start from a larger stretch. */
    uint64_t slack = size >= SHMRING_HUGE_PAGE && offset % SHMRING_HUGE_PAGE == 0 ? SHMRING_HUGE_PAGE : 0;
    char *stretch = mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);
    if (stretch == MAP_FAILED)
        return refused(errno, "address space", size);
    char *mapped = stretch;
    if (slack) {
        mapped += -(uintptr_t)stretch % slack;
        if (mmap(mapped, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, (off_t)offset) == MAP_FAILED) {
            munmap(stretch, size + slack);
            return refused(ENOMEM, "address space", size);
        }
        munmap(stretch, (size_t)(mapped - stretch));
        munmap(mapped + size, slack - (size_t)(mapped - stretch));
    }
    /* A core dump would read, and so fill, every hole. */
    madvise(mapped, size, MADV_DONTDUMP);
    *address = mapped;
    return 0;
}

void shmring_segment_unmap(void *address, uint64_t size)
{
    if (address)
        munmap(address, size);
}

void shmring_segment_prefault(void *address, uint64_t size) { madvise(address, size, MADV_POPULATE_WRITE); }

bool shmring_segment_make_private(int fd, uint64_t offset, uint64_t size, void *address)
{
    int flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;
    bool done = mmap(address, size, PROT_READ | PROT_WRITE, flags, fd, (off_t)offset) != MAP_FAILED;
    if (!done) /* older kernels have dropped the shared mapping by now */
        mmap(address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, (off_t)offset);
    madvise(address, size, MADV_DONTDUMP);
    return done;
}

void shmring_segment_drop_private_pages(void *address, uint64_t size) { madvise(address, size, MADV_DONTNEED); }

static struct flock byte_range(short type, uint64_t first, uint64_t count)
{
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = (off_t)first, .l_len = (off_t)count};
}

int shmring_segment_lock(int fd, uint64_t first, uint64_t count)
{
    struct flock range = byte_range(F_RDLCK, first, count);
    return or_errno(fcntl(fd, F_OFD_SETLK, &range));
}

void shmring_segment_unlock(int fd, uint64_t first, uint64_t count)
{
    struct flock range = byte_range(F_UNLCK, first, count);
    fcntl(fd, F_OFD_SETLK, &range);
}

uint64_t shmring_segment_find_lock(int fd, uint64_t first, uint64_t count)
{
    struct flock range = byte_range(F_WRLCK, first, count);
    fcntl(fd, F_OFD_GETLK, &range);
    return range.l_type == F_UNLCK ? 0 : (uint64_t)(range.l_start + range.l_len);
}
