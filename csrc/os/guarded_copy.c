#define _GNU_SOURCE
#include "os/guarded_copy.h"

#include <errno.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#define RUNS_PER_CALL 512
#define BYTES_PER_CALL ((size_t)1 << 30) /* the kernel stops short of 2 GiB */

/* Writing to our own process is the faster direction: the kernel pins only the target's pages. */
static int copy_runs(char *to, const struct iovec *runs, size_t count, size_t total)
{
    ssize_t copied = process_vm_writev(getpid(), runs, count, &(struct iovec){to, total}, 1, 0);
    if (copied >= 0 || errno == EFAULT)
        return (size_t)copied == total ? 0 : -EFAULT;
    for (size_t at = 0; at < count; to += runs[at++].iov_len)
        memcpy(to, runs[at].iov_base, runs[at].iov_len);
    return 0;
}

int shmring_guarded_gather(char *to, const char *const *runs, size_t count, size_t size)
{
    struct iovec batch[RUNS_PER_CALL];
    for (size_t done = 0; done < count * size;) {
        size_t length = 0, total = 0;
        while (length < RUNS_PER_CALL && total < BYTES_PER_CALL && done + total < count * size) {
            size_t offset = (done + total) % size, room = BYTES_PER_CALL - total;
            batch[length] = (struct iovec){(char *)runs[(done + total) / size] + offset,
                                           size - offset < room ? size - offset : room};
            total += batch[length++].iov_len;
        }
        int error = copy_runs(to + done, batch, length, total);
        if (error)
            return error;
        done += total;
    }
    return 0;
}
