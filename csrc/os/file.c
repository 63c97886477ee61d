#define _GNU_SOURCE
#include "os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "os/failure.h"
#include "os/mapping.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

/* Older kernels undo a whole fallocate when a signal arrives, so a long one might never finish. */
#define ALLOCATION_STEP (UINT64_C(2) << 20)
#define COLLAPSE_STEP (UINT64_C(64) << 20)
#define ZEROS_SIZE (UINT64_C(256) << 10)

struct path {
    char text[sizeof SHMRING_NAMED_FOLDER + NAME_MAX + 2];
};

static struct path path_of_name(const char *name)
{
    struct path path;
    snprintf(path.text, sizeof path.text, SHMRING_NAMED_FOLDER "/%s", name);
    return path;
}

static struct path path_of_descriptor(int fd)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

static int or_errno(long result) { return result < 0 ? -errno : (int)result; }

/* Sandboxes refuse a system call with any of these. */
static bool is_refusal(int status)
{
    return status == -ENOSYS || status == -EPERM || status == -EACCES || status == -EOPNOTSUPP;
}

static int create_in_folder(struct shmring_new_file *file)
{
    int fd = or_errno(open(SHMRING_NAMED_FOLDER, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
    if (fd == -EOPNOTSUPP || fd == -EISDIR) {
        snprintf(file->temporary_path, sizeof file->temporary_path, SHMRING_NAMED_FOLDER "/.new-queue-XXXXXX");
        if ((fd = or_errno(mkostemp(file->temporary_path, O_CLOEXEC))) < 0)
            file->temporary_path[0] = 0;
    }
    if (fd == -EACCES)
        return shmring_fail(EACCES, "this user may not create files in " SHMRING_NAMED_FOLDER);
    return fd == -ENOENT ? shmring_fail(ENOENT, "named queues need " SHMRING_NAMED_FOLDER ", which is missing") : fd;
}

int shmring_file_create(struct shmring_new_file *file, bool will_have_name)
{
    *file = (struct shmring_new_file){.fd = -ENOSYS};
    if (!will_have_name)
        file->fd = or_errno(syscall(SYS_memfd_create, "queue", MFD_CLOEXEC));
    if (is_refusal(file->fd))
        file->fd = create_in_folder(file);
    if (!will_have_name)
        shmring_file_drop_temporary_name(file);
    return file->fd < 0 ? file->fd : 0;
}

int shmring_file_link(const struct shmring_new_file *file, const char *name)
{
    struct path nameless = path_of_descriptor(file->fd), to = path_of_name(name);
    const char *from = file->temporary_path[0] ? file->temporary_path : nameless.text;
    return or_errno(linkat(AT_FDCWD, from, AT_FDCWD, to.text, AT_SYMLINK_FOLLOW));
}

void shmring_file_drop_temporary_name(struct shmring_new_file *file)
{
    if (file->temporary_path[0])
        unlink(file->temporary_path);
    file->temporary_path[0] = 0;
}

int shmring_file_open(const char *name)
{
    struct path path = path_of_name(name);
    int fd = or_errno(open(path.text, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    struct stat status;
    if (fd == -ENOENT)
        return shmring_fail(ENOENT, access(SHMRING_NAMED_FOLDER, F_OK) ? "named queues need " SHMRING_NAMED_FOLDER
                                                                         ", which is missing"
                                                                       : "there is no queue of this name");
    if (fd == -EACCES)
        return shmring_fail(EACCES, "the shared memory belongs to another user");
    if (fd < 0 || (fstat(fd, &status) == 0 && status.st_uid == geteuid() && !(status.st_mode & 022)))
        return fd;
    close(fd);
    return shmring_fail(EPERM, "another user owns this shared memory or can write it, and messages can run code");
}

int shmring_file_unlink(const char *name, uint64_t inode)
{
    struct path path = path_of_name(name);
    struct stat named;
    int error = stat(path.text, &named) == 0 && named.st_ino != inode ? -ENOENT : or_errno(unlink(path.text));
    if (error == -EPERM || error == -EACCES)
        return shmring_fail(-error, "the shared memory belongs to another user");
    return error == -ENOENT ? shmring_fail(ENOENT, "there is no queue of this name") : error;
}

int shmring_file_reopen(int fd, int flags)
{
    struct path path = path_of_descriptor(fd);
    int result = or_errno(open(path.text, flags | O_CLOEXEC));
    if (result == -ENOENT && fcntl(fd, F_GETFD) < 0)
        return shmring_fail(EBADF, "something else has closed the queue's file descriptor");
    if (result == -ENOENT)
        return shmring_fail(ENOENT, "queues need /proc to be mounted, and /proc/self/fd is missing");
    return result == -EACCES ? shmring_fail(EACCES, "the shared memory belongs to another user") : result;
}

void shmring_file_close_on_exec(int fd) { fcntl(fd, F_SETFD, FD_CLOEXEC); }

void shmring_file_close(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

struct shmring_file_status shmring_file_status(int fd)
{
    struct stat status = {0};
    fstat(fd, &status);
    return (struct shmring_file_status){status.st_ino, (uint64_t)status.st_size, (uint64_t)status.st_blocks * 512,
                                        status.st_nlink > 0};
}

size_t shmring_file_read(int fd, uint64_t offset, void *data, size_t size)
{
    ssize_t result = pread(fd, data, size, (off_t)offset);
    return result < 0 ? 0 : (size_t)result;
}

int shmring_file_write(int fd, uint64_t offset, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(fd, (const char *)data + done, size - done, (off_t)(offset + done));
        if (written < 0 && errno != EINTR)
            return -errno;
        done += written < 0 ? 0 : (size_t)written;
    }
    return 0;
}

bool shmring_file_has_ample_room(int fd, uint64_t size)
{
    struct statvfs system;
    return fstatvfs(fd, &system) || !system.f_blocks || system.f_bavail >= system.f_blocks / 2 + size / system.f_frsize;
}

/* The kernel would answer such a request with the OOM killer, not with an error. */
static bool exceeds_all_memory(uint64_t size)
{
    struct sysinfo machine;
    return size > ALLOCATION_STEP && sysinfo(&machine) == 0 &&
           size / machine.mem_unit > machine.totalram + machine.totalswap;
}

/* Huge pages are several times cheaper to get, map and give back. Shared memory has them switched off by
 * default, but since Linux 6.1 a range that has a page in it can be turned into one. Failing is harmless. */
static void try_huge_pages(int fd, uint64_t offset, uint64_t size)
{
    uint64_t first = shmring_round_up(offset, SHMRING_HUGE_PAGE), end = (offset + size) & -SHMRING_HUGE_PAGE;
    char *address = NULL;
    if (first >= end || shmring_map(fd, first, end - first, &address))
        return;
    /* The call cannot be interrupted, so it is made in steps. */
    for (uint64_t step = first, stop; step < end; step = stop) {
        stop = end - step < COLLAPSE_STEP ? end : step + COLLAPSE_STEP;
        for (uint64_t at = step; at < stop && fallocate(fd, 0, (off_t)(at + SHMRING_HUGE_PAGE - 1), 1) == 0;)
            at += SHMRING_HUGE_PAGE;
        if (madvise(address + (step - first), stop - step, MADV_COLLAPSE))
            break;
    }
    shmring_unmap(address, end - first);
}

static int write_zeros(int fd, uint64_t offset, uint64_t size)
{
    static char zeros[ZEROS_SIZE];
    int error = 0;
    for (uint64_t done = 0; done < size && !error; done += ZEROS_SIZE)
        error = shmring_file_write(fd, offset + done, zeros, size - done < ZEROS_SIZE ? size - done : ZEROS_SIZE);
    return error;
}

static int allocate_step(int fd, uint64_t offset, uint64_t size)
{
    int error;
    do
        error = or_errno(fallocate(fd, 0, (off_t)offset, (off_t)size));
    while (error == -EINTR);
    return is_refusal(error) ? write_zeros(fd, offset, size) : error;
}

int shmring_file_allocate(int fd, uint64_t offset, uint64_t size)
{
    if (exceeds_all_memory(size))
        return shmring_short_of(ENOMEM, "shared memory", size);
    try_huge_pages(fd, offset, size);
    for (uint64_t done = 0; done < size; done += ALLOCATION_STEP) {
        int error = allocate_step(fd, offset + done, size - done < ALLOCATION_STEP ? size - done : ALLOCATION_STEP);
        if (error) {
            shmring_file_discard(fd, offset, size);
            return shmring_short_of(-error, error == -ENOSPC ? "space in " SHMRING_NAMED_FOLDER : "shared memory",
                                    size);
        }
    }
    return 0;
}

bool shmring_file_discard(int fd, uint64_t offset, uint64_t size)
{
    if (!size || fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size) == 0)
        return true;
    char *address = NULL;
    bool is_done = !shmring_map(fd, offset, size, &address) && shmring_discard_mapped(address, size);
    shmring_unmap(address, size);
    return is_done;
}
