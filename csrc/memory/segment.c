#include "memory/segment.h"

#include <errno.h>

#include "memory/lineage.h"
#include "os/failure.h"
#include "os/file.h"
#include "os/kill_point.h"
#include "os/mapping.h"
#include "os/presence.h"

uint64_t shmring_header_size(const struct shmring_segment *segment)
{
    return shmring_round_to_pages(segment->channel->header_size);
}

/* Closes the file if there is an `error`, or if mapping fails. */
static int map_header(struct shmring_segment *segment, int fd, int error)
{
    char *header = NULL;
    if (error || (error = shmring_map(fd, 0, shmring_header_size(segment), &header)))
        shmring_file_close(&fd);
    segment->header = (struct shmring_segment_header *)header;
    segment->fd = fd;
    segment->inode = shmring_file_status(fd).inode;
    return error;
}

int shmring_segment_format(struct shmring_segment *segment, const struct shmring_channel *channel, int fd)
{
    segment->channel = channel;
    uint64_t size = shmring_header_size(segment);
    int error = map_header(segment, fd, shmring_file_allocate(fd, 0, size));
    if (error)
        return error;
    struct shmring_segment_header *header = segment->header;
    header->is_overlaid = !shmring_file_discard(fd, size, shmring_round_to_pages(1));
    header->identity.magic = channel->magic;
    header->identity.format = SHMRING_FORMAT;
    /* Relaxed: nobody else has the file yet. */
    SET_RELAXED(header->identity.file_size, size);
    SET_RELAXED(header->reserved, size);
    SET_RELAXED(header->next_id, SHMRING_FIRST_ID);
    return 0;
}

/* It reads the file, because touching a mapping past the end of a file is a bus error. */
static int check_file(const struct shmring_segment *segment, int fd)
{
    struct shmring_identity identity = {0};
    size_t size = shmring_file_read(fd, 0, &identity, sizeof identity);
    uint64_t length = shmring_file_status(fd).length;
    if (identity.magic != segment->channel->magic)
        return shmring_fail(EBADMSG, "this shared memory is not a queue");
    if (size == sizeof identity && identity.format != SHMRING_FORMAT)
        return shmring_fail(EPROTO, "the queue was made by a release with another format version: "
                                    "drain it with that release, and unlink it");
    if (length < shmring_header_size(segment) || length < RELAXED(identity.file_size))
        return shmring_fail(ENODATA, "the queue's shared memory has been truncated");
    return 0;
}

int shmring_segment_map(struct shmring_segment *segment, const struct shmring_channel *channel, int fd)
{
    segment->channel = channel;
    shmring_file_close_on_exec(fd);
    return map_header(segment, fd, check_file(segment, fd));
}

int shmring_join(struct shmring_segment *segment)
{
    if (segment->id)
        return 0;
    /* Relaxed: only uniqueness matters. Nobody learns the id before its byte is locked. */
    struct shmring_range id = {ADD_RELAXED(segment->header->next_id, 1), 1};
    KILL_POINT("joining");
    int error =
        id.first > UINT32_MAX ? -EUSERS : shmring_hold_with_spare(segment->fd, &id, 1, false, &segment->presence);
    if (!error)
        segment->id = (uint32_t)id.first;
    return error;
}

bool shmring_is_alive(const struct shmring_segment *segment, uint32_t id)
{
    return id == segment->id || (id >= SHMRING_FIRST_ID && shmring_presence_find(segment->fd, id, 1));
}

bool shmring_is_alone(const struct shmring_segment *segment)
{
    uint64_t id = segment->id;
    return id && !shmring_presence_find(segment->fd, 0, id) && !shmring_presence_find(segment->fd, id + 1, UINT32_MAX);
}
