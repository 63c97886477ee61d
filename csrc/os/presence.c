#define _GNU_SOURCE
#include "os/presence.h"

#include <errno.h>
#include <fcntl.h>

#include "os/failure.h"
#include "os/file.h"
#include "os/mapping.h"

static struct flock byte_range(short type, uint64_t first, uint64_t count)
{
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = (off_t)first, .l_len = (off_t)count};
}

int shmring_presence_mark(int fd, struct shmring_range range)
{
    struct flock request = byte_range(F_RDLCK, range.first, range.count);
    if (fcntl(fd, F_OFD_SETLK, &request) == 0)
        return 0;
    if (errno == ENOLCK || errno == ENOMEM)
        return -errno;
    return shmring_fail(ENOTSUP, "queues need open file description (OFD) locks, which this kernel or sandbox "
                                 "lacks: use Linux 3.15 or a gVisor from 2023, or later");
}

int shmring_presence_hold(int fd, const struct shmring_range *ranges, size_t count, bool is_inherited, void **anchor)
{
    int own = shmring_file_reopen(fd, O_RDONLY), error = own < 0 ? own : 0;
    for (size_t at = 0; at < count && !error; at++)
        error = shmring_presence_mark(own, ranges[at]);
    if (!error)
        error = shmring_map_anchor(own, is_inherited, anchor);
    shmring_file_close(&own);
    return error;
}

uint64_t shmring_presence_find(int fd, uint64_t first, uint64_t count)
{
    struct flock request = byte_range(F_WRLCK, first, count);
    if (!count)
        return 0; /* to the kernel, a length of 0 means all that follows */
    fcntl(fd, F_OFD_GETLK, &request);
    return request.l_type == F_UNLCK ? 0 : (uint64_t)(request.l_start + request.l_len);
}
