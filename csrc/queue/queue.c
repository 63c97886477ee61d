#include "queue/queue.h"

#include <errno.h>
#include <stdlib.h>

#include "memory/lifetime.h"
#include "memory/reclaim.h"
#include "os/failure.h"
#include "os/file.h"
#include "queue/depth.h"
#include "queue/end.h"
#include "queue/ring.h"

static const struct shmring_channel channel = {SHMRING_QUEUE_MAGIC,
                                               sizeof(struct shmring_file_header) + sizeof(struct shmring_queue_header),
                                               shmring_ring_refers_to};

/* Takes over `fd`, even when it fails. */
static int new_handle(struct shmring_queue **result, int fd, bool is_new)
{
    struct shmring_queue *queue = calloc(1, sizeof *queue);
    if (!queue) {
        shmring_file_close(&fd);
        return -ENOMEM;
    }
    int error = shmring_segment_open(&queue->segment, &channel, fd, is_new);
    if (error) {
        free(queue);
        return error;
    }
    queue->header = ((struct shmring_file_header *)queue->segment->header)->queues;
    queue->settings = queue->header->settings;
    *result = queue;
    return 0;
}

static int initialize(struct shmring_queue *queue, struct shmring_settings settings)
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
    int error = shmring_file_create(&file, name != NULL);
    if (!error && !(error = new_handle(&queue, file.fd, true)) && !(error = initialize(queue, settings)) && name)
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

int shmring_open(struct shmring_queue **result, int fd) { return new_handle(result, fd, false); }

void shmring_close(struct shmring_queue *queue)
{
    shmring_segment_close(queue->segment);
    free(queue);
}

struct shmring_stats shmring_read_stats(struct shmring_queue *queue)
{
    struct shmring_queue_header *header = queue->header;
    uint64_t taken_bytes = shmring_observe(&header->head).bytes, leased_bytes = shmring_leased_bytes(queue->segment);
    return (struct shmring_stats){
        .depth = shmring_depth(queue),
        .queued_bytes = shmring_observe(&header->tail).bytes - taken_bytes,
        .leased_bytes = leased_bytes,
        .committed_bytes = shmring_committed_bytes(queue->segment),
        .pickled = RELAXED(header->pickled),
        .oversize = RELAXED(header->oversize),
        .put_waits = RELAXED(header->tail.waits),
        .get_waits = RELAXED(header->head.waits),
        .handed_over_bytes = RELAXED(header->handed_over_bytes),
        .copied_bytes = RELAXED(header->copied_bytes),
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
