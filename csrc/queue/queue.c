#define _GNU_SOURCE
#include "queue/queue.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "os/kill_point.h"
#include "memory/lease.h"
#include "memory/pool.h"
#include "memory/reclaim.h"
#include "queue/ring.h"
#include "os/file.h"

static struct shmring_queue *open_queues;

static uint64_t header_size(void) { return shmring_round_to_pages(sizeof(struct shmring_header)); }

static void close_descriptor(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static int map_header(struct shmring_queue **result, int fd)
{
    struct shmring_queue *queue = calloc(1, sizeof *queue);
    char *header = NULL;
    int error = queue ? shmring_segment_map(fd, 0, header_size(), &header) : -ENOMEM;
    if (error) {
        free(queue);
        return error;
    }
    queue->header = (struct shmring_header *)header;
    queue->fd = fd;
    queue->inode = shmring_segment_status(fd).inode;
    queue->presence_fd = queue->heir_fd = -1;
    queue->next = open_queues;
    if (open_queues)
        open_queues->previous = queue;
    *result = open_queues = queue;
    return 0;
}

static int initialize(struct shmring_queue *queue, struct shmring_identity settings, const char *name)
{
    struct shmring_header *header = queue->header;
    settings.magic = SHMRING_MAGIC;
    settings.format = SHMRING_FORMAT;
    queue->identity = header->identity = settings;
    /* Relaxed: nobody else has the file yet. */
    SET_RELAXED(header->file_size, header_size());
    SET_RELAXED(header->reserved, header_size());
    SET_RELAXED(header->next_id, SHMRING_FIRST_ID);
    SET_RELAXED(header->tail.cpu, -1);
    SET_RELAXED(header->head.cpu, -1);
    int error = shmring_join(queue);
    if (!error)
        error = shmring_ring_initialize(queue);
    KILL_POINT("created");
    return error || !name ? error : shmring_segment_link(queue->fd, name);
}

int shmring_create(struct shmring_queue **result, struct shmring_identity settings, const char *name)
{
    int fd = shmring_segment_create(name != NULL);
    if (fd < 0)
        return fd;
    struct shmring_queue *queue = NULL;
    int error = shmring_segment_commit(fd, 0, header_size());
    if (error || (error = map_header(&queue, fd)))
        close(fd);
    else if ((error = initialize(queue, settings, name)))
        shmring_close(queue);
    else
        *result = queue;
    return error;
}

/* Reads rather than maps: touching a mapping past the end of a file is a bus error. */
static int check_file(int fd)
{
    struct {
        struct shmring_identity identity;
        uint64_t file_size;
    } start;
    ssize_t size = pread(fd, &start, sizeof start, 0);
    if (size < (ssize_t)sizeof start.identity.magic || start.identity.magic != SHMRING_MAGIC)
        return -EBADMSG;
    if (size < (ssize_t)sizeof start)
        return -ENODATA;
    if (start.identity.format != SHMRING_FORMAT)
        return -EPROTO;
    uint64_t length = shmring_segment_status(fd).length;
    return length < start.file_size || length < header_size() ? -ENODATA : 0;
}

int shmring_open(struct shmring_queue **result, int fd)
{
    fcntl(fd, F_SETFD, FD_CLOEXEC); /* one that came through exec has lost the flag */
    int error = check_file(fd);
    if (error || (error = map_header(result, fd)))
        close(fd);
    else
        (*result)->identity = (*result)->header->identity;
    return error;
}

int shmring_join(struct shmring_queue *queue)
{
    if (queue->id)
        return 0;
    if (queue->presence_fd < 0) {
        int fd = shmring_segment_reopen(queue->fd);
        if (fd < 0)
            return fd;
        queue->presence_fd = fd;
    }
    /* Relaxed: only uniqueness matters. Nobody learns the id before its byte is locked. */
    uint64_t id = ADD_RELAXED(queue->header->next_id, 1);
    KILL_POINT("joining");
    int error = id > UINT32_MAX ? -EUSERS : shmring_segment_lock(queue->presence_fd, id, 1);
    if (!error)
        queue->id = (uint32_t)id;
    return error;
}

bool shmring_is_alive(const struct shmring_queue *queue, uint32_t id)
{
    return id == queue->id || (id >= SHMRING_FIRST_ID && shmring_segment_find_lock(queue->fd, id, 1));
}

void shmring_detach(struct shmring_queue *queue)
{
    if (queue->fd < 0)
        return;
    shmring_tidy_if_alone(queue); /* or spare memory would stay for as long as a name or a mapping does */
    shmring_unmap_views(queue);
    shmring_unmap_pool(queue);
    close_descriptor(&queue->presence_fd);
    close_descriptor(&queue->fd);
    queue->id = 0;
}

void shmring_close(struct shmring_queue *queue)
{
    shmring_detach(queue);
    shmring_segment_unmap(queue->header, header_size());
    *(queue->previous ? &queue->previous->next : &open_queues) = queue->next;
    if (queue->next)
        queue->next->previous = queue->previous;
    free(queue);
}

struct shmring_stats shmring_read_stats(struct shmring_queue *queue)
{
    struct shmring_header *header = queue->header;
    uint64_t taken_bytes = shmring_observe(&header->head).bytes, leased_bytes = shmring_leased_bytes(queue);
    return (struct shmring_stats){
        .depth = shmring_depth(queue),
        .queued_bytes = shmring_observe(&header->tail).bytes - taken_bytes,
        .leased_bytes = leased_bytes,
        .committed_bytes = shmring_segment_status(queue->fd).committed,
        .pickled = RELAXED(header->pickled),
        .oversize = RELAXED(header->oversize),
        .put_waits = RELAXED(header->tail.waits),
        .get_waits = RELAXED(header->head.waits),
    };
}

void shmring_count_slow_messages(struct shmring_queue *queue, uint64_t pickled, uint64_t oversize)
{
    ADD_RELAXED(queue->header->pickled, pickled);
    ADD_RELAXED(queue->header->oversize, oversize);
}

void shmring_before_fork(void)
{
    for (struct shmring_queue *queue = open_queues; queue; queue = queue->next)
        if (queue->leases)
            queue->heir_fd = shmring_bequeath_leases(queue);
}

void shmring_after_fork_in_parent(void)
{
    for (struct shmring_queue *queue = open_queues; queue; queue = queue->next)
        close_descriptor(&queue->heir_fd);
}

void shmring_after_fork_in_child(void)
{
    for (struct shmring_queue *queue = open_queues; queue; queue = queue->next) {
        close_descriptor(&queue->presence_fd); /* or the parent would seem to live as long as we do */
        queue->presence_fd = queue->heir_fd;
        queue->heir_fd = -1;
        queue->id = 0;
    }
}
