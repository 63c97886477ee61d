#include "queue/queue.h"

#include <errno.h>
#include <stdlib.h>

#include "memory/lifetime.h"
#include "memory/pins.h"
#include "memory/reclaim.h"
#include "memory/witness.h"
#include "os/doorbell.h"
#include "os/failure.h"
#include "os/file.h"
#include "queue/depth.h"
#include "queue/end.h"
#include "queue/ring.h"

static const struct shmring_channel channel = {SHMRING_QUEUE_MAGIC, SHMRING_HEADER_SIZE(1), shmring_ring_refers_to};

void shmring_bind(struct shmring_queue *queue, struct shmring_segment *segment, unsigned index, int doorbell,
                  enum shmring_role role)
{
    queue->segment = segment;
    queue->header = &((struct shmring_file_header *)segment->header)->queues[index];
    queue->settings = queue->header->settings;
    queue->index = index;
    queue->role = role;
    segment->is_named = doorbell < 0;
    SET_RELAXED(queue->doorbell, doorbell);
    if (!index)
        shmring_mark_open(segment->fd);
}

/* Takes over the descriptors, even when it fails. */
static int new_handle(struct shmring_queue **result, int fd, int doorbell, bool is_new)
{
    struct shmring_queue *queue = calloc(1, sizeof *queue);
    struct shmring_segment *segment;
    int error = queue ? shmring_segment_open(&segment, &channel, fd, is_new) : -ENOMEM;
    if (!queue)
        shmring_file_close(&fd);
    if (error) {
        shmring_file_close(&doorbell);
        free(queue);
        return error;
    }
    shmring_bind(*result = queue, segment, 0, doorbell, SHMRING_BOTH_ENDS);
    return 0;
}

int shmring_initialize(struct shmring_queue *queue, struct shmring_settings settings)
{
    queue->settings = queue->header->settings = settings;
    /* Relaxed: nobody else has the file yet. */
    SET_RELAXED(queue->header->tail.cpu, -1);
    SET_RELAXED(queue->header->head.cpu, -1);
    int error = shmring_join(queue->segment);
    if (!error)
        error = shmring_ring_initialize(queue);
    KILL_POINT("created");
    return error;
}

int shmring_create(struct shmring_queue **result, struct shmring_settings settings, const char *name)
{
    struct shmring_new_file file;
    struct shmring_queue *queue = NULL;
    int doorbell = name ? -1 : shmring_doorbell_create();
    if (!name && doorbell < 0)
        return doorbell;
    int error = shmring_file_create(&file, name != NULL);
    if (error)
        shmring_file_close(&doorbell);
    else if (!(error = new_handle(&queue, file.fd, doorbell, true)) && !(error = shmring_initialize(queue, settings)) &&
             name)
        error = shmring_file_link(&file, name);
    shmring_file_drop_temporary_name(&file);
    if (!error)
        *result = queue;
    else if (queue)
        shmring_close(queue);
    if (error == -EEXIST)
        shmring_fail(EEXIST, "a queue or other shared memory of this name exists: attach to it, or unlink it first");
    return error;
}

int shmring_open(struct shmring_queue **result, int fd, int doorbell)
{
    if (doorbell >= 0)
        shmring_file_close_on_exec(doorbell);
    return new_handle(result, fd, doorbell, false);
}

int shmring_unlink(struct shmring_queue *queue, const char *name)
{
    shmring_doorbell_remove_unused();
    return shmring_file_unlink(name, queue->segment->inode);
}

/* A kept array keeps the whole file, so the last process to close the queue frees the messages that nobody can read. */
static void close_inherited_doorbell(struct shmring_queue *queue, int doorbell)
{
    struct shmring_segment *segment = queue->segment;
    uint64_t depth = shmring_depth(queue);
    if (depth && shmring_has_kept_blocks(segment) && shmring_doorbell_close_last(&doorbell) && !shmring_join(segment)) {
        shmring_drop_all(queue);
        queue->abandoned = depth - shmring_depth(queue);
    }
    shmring_file_close(&doorbell);
}

void shmring_detach(struct shmring_queue *queue)
{
    int doorbell = RELAXED(queue->doorbell);
    SET_RELAXED(queue->doorbell, -1);
    if (queue->segment->is_named) {
        shmring_file_close(&doorbell);
        if (RELAXED(queue->header->readiness.name)) /* a hint */
            shmring_doorbell_remove_unused();
    } else if (doorbell >= 0) {
        close_inherited_doorbell(queue, doorbell);
    }
    shmring_segment_detach(queue->segment);
}

void shmring_close(struct shmring_queue *queue)
{
    shmring_detach(queue);
    shmring_segment_close(queue->segment);
    free(queue);
}

struct shmring_stats shmring_read_stats(struct shmring_queue *queue)
{
    struct shmring_queue_header *header = queue->header;
    uint64_t leased_bytes = shmring_leased_bytes(queue->segment);
    return (struct shmring_stats){
        .depth = shmring_depth(queue),
        .queued_bytes = shmring_queued_bytes(queue),
        .leased_bytes = leased_bytes,
        .committed_bytes = shmring_committed_bytes(queue->segment),
        .pickled = RELAXED(header->pickled),
        .oversize = RELAXED(header->oversize),
        .put_waits = RELAXED(header->tail.waits),
        .get_waits = RELAXED(header->head.waits),
        .handed_over_bytes = RELAXED(header->handed_over_bytes),
        .copied_bytes = RELAXED(header->copied_bytes),
        .dropped = shmring_observe(&header->head).dropped,
    };
}

static void add_to(_Atomic uint64_t *counter, uint64_t amount)
{
    if (amount)
        ADD_RELAXED(*counter, amount);
}

void shmring_count_routes(struct shmring_queue *queue, uint64_t pickled, uint64_t oversize, uint64_t handed_over_bytes,
                          uint64_t copied_bytes)
{
    add_to(&queue->header->pickled, pickled);
    add_to(&queue->header->oversize, oversize);
    add_to(&queue->header->handed_over_bytes, handed_over_bytes);
    add_to(&queue->header->copied_bytes, copied_bytes);
}
