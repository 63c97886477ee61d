#define _GNU_SOURCE
#include "os/doorbell.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/failure.h"
#include "os/file.h"
#include "os/mapping.h"

/* Small buffers are quick to fill. A socket must still be writable with one filler unread, and Linux says that it
 * is while the memory in use is under half of this. */
#define SOCKET_BUFFER 16384
#define NAME_PREFIX ".queue-doorbell-"
#define NAMED_FLAGS (O_RDWR | O_NONBLOCK | O_CLOEXEC | O_NOFOLLOW)
#define PIPE_PAGES 2
#define FILLER_SIZE 2048
#define MOST_FILLERS 1024

struct path {
    char text[64];
};

static struct path path_of(uint64_t name)
{
    struct path path;
    snprintf(path.text, sizeof path.text, SHMRING_NAMED_FOLDER "/" NAME_PREFIX "%" PRIx64, name);
    return path;
}

static int with_small_buffer(int fd)
{
    if (fd >= 0)
        fcntl(fd, F_SETPIPE_SZ, (int)(PIPE_PAGES * shmring_round_to_pages(1)));
    return fd;
}

int shmring_doorbell_create(void)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return -errno;
    close(ends[1]);
    int fd = shmring_file_reopen(ends[0], O_RDWR | O_NONBLOCK);
    close(ends[0]);
    return with_small_buffer(fd);
}

int shmring_doorbell_create_pair(int fds[2])
{
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds))
        return -errno;
    for (int end = 0; end < 2; end++)
        setsockopt(fds[end], SOL_SOCKET, SO_SNDBUF, &(int){SOCKET_BUFFER}, sizeof(int));
    return 0;
}

static short events_of(int fd, short wanted)
{
    struct pollfd watch = {.fd = fd, .events = wanted};
    shmring_poll(&watch, 1, 0);
    return watch.revents;
}

/* A pipe's writing end reports an error once there is no reader. A socket cannot be opened again, but one whose peer
 * has gone is always ready, and epoll forgets it when its last descriptor anywhere is closed. */
bool shmring_doorbell_close_last(int *fd)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT};
    int writer = shmring_file_reopen(*fd, O_WRONLY | O_NONBLOCK), watcher = epoll_create1(EPOLL_CLOEXEC);
    bool can_tell = (writer >= 0 || writer == -ENXIO) && epoll_ctl(watcher, EPOLL_CTL_ADD, *fd, &event) == 0;
    shmring_file_close(fd);
    bool was_last = can_tell && (writer >= 0 ? events_of(writer, 0) & POLLERR : epoll_wait(watcher, &event, 1, 0) == 0);
    shmring_file_close(&writer);
    shmring_file_close(&watcher);
    return was_last;
}

int shmring_doorbell_open_named(uint64_t name)
{
    int fd = open(path_of(name).text, NAMED_FLAGS);
    return fd < 0 ? -errno : fd;
}

/* Listeners share a lock on the FIFO, and whoever removes it needs that lock alone. */
int shmring_doorbell_listen_named(uint64_t name, bool is_new)
{
    if (is_new && mkfifo(path_of(name).text, 0600))
        return shmring_fail(errno == ENOENT ? ENODEV : errno,
                            "waiting for a named queue by descriptor needs a FIFO in " SHMRING_NAMED_FOLDER
                            ", which could not be made");
    int fd = shmring_doorbell_open_named(name);
    if (fd >= 0 && ((flock(fd, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK) || !shmring_file_status(fd).has_name)) {
        close(fd);
        return -ENOENT;
    }
    return with_small_buffer(fd);
}

void shmring_doorbell_remove_unused(void)
{
    DIR *folder = opendir(SHMRING_NAMED_FOLDER);
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        struct stat status;
        if (strncmp(entry->d_name, NAME_PREFIX, strlen(NAME_PREFIX)) ||
            fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) || !S_ISFIFO(status.st_mode) ||
            status.st_uid != geteuid())
            continue;
        int fd = openat(dirfd(folder), entry->d_name, NAMED_FLAGS);
        if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
            unlinkat(dirfd(folder), entry->d_name, 0);
        shmring_file_close(&fd);
    }
    if (folder)
        closedir(folder);
}

static bool add_bytes(struct shmring_doorbell doorbell, size_t count)
{
    static const char zeros[FILLER_SIZE];
    return (doorbell.is_socket ? send(doorbell.fd, zeros, count, MSG_DONTWAIT | MSG_NOSIGNAL)
                               : write(doorbell.fd, zeros, count)) > 0;
}

static void remove_bytes(struct shmring_doorbell doorbell, size_t most)
{
    char sink[2 * FILLER_SIZE];
    for (size_t step; (step = most < sizeof sink ? most : sizeof sink); most -= step)
        if ((doorbell.is_socket ? recv(doorbell.fd, sink, step, MSG_DONTWAIT) : read(doorbell.fd, sink, step)) !=
            (ssize_t)step)
            break;
}

bool shmring_doorbell_ring(struct shmring_doorbell doorbell)
{
    return add_bytes(doorbell, 1) || (errno != EPIPE && errno != ECONNRESET);
}

void shmring_doorbell_silence(struct shmring_doorbell doorbell) { remove_bytes(doorbell, SIZE_MAX); }

void shmring_doorbell_block(struct shmring_doorbell doorbell)
{
    for (int fillers = 0; fillers < MOST_FILLERS && events_of(doorbell.fd, POLLOUT) == POLLOUT; fillers++)
        add_bytes(doorbell, FILLER_SIZE);
}

void shmring_doorbell_unblock(struct shmring_doorbell doorbell)
{
    int count;
    if (ioctl(doorbell.fd, FIONREAD, &count) == 0 && count > 1)
        remove_bytes(doorbell, (size_t)count - 1);
}

int shmring_poll(struct pollfd *watches, size_t count, int64_t nanoseconds)
{
    struct timespec limit = {nanoseconds / SHMRING_SECOND, nanoseconds % SHMRING_SECOND};
    for (size_t at = 0; at < count; at++)
        watches[at].revents = 0;
    return ppoll(watches, count, &limit, NULL) >= 0 || errno == EINTR ? 0 : -errno;
}
