#include "memory/lease.h"

#include <errno.h>
#include <stdlib.h>

#include "os/kill_point.h"
#include "memory/pool.h"
#include "memory/reclaim.h"
#include "os/file.h"

#define FIRST_PIN (UINT64_C(1) << 48) /* past every participant's byte */
#define FEW_LOCKS 1024                /* the kernel keeps a file's locks in one list */

struct shmring_view {
    char *blocks;
    uint64_t leases;
    bool is_private;
};

int shmring_map_view(struct shmring_queue *queue, uint64_t id)
{
    struct shmring_mappings *mappings = shmring_mappings_of(queue, id);
    if (mappings->view)
        return 0;
    struct shmring_view *view = calloc(1, sizeof *view);
    int error = view ? shmring_map_table(queue, id) : -ENOMEM;
    if (!error)
        error = shmring_segment_map(queue->fd, shmring_blocks_offset(queue, id), shmring_chunk_span(id), &view->blocks);
    if (error)
        free(view);
    else
        mappings->view = view;
    return error;
}

static void unmap_view(struct shmring_view *view, uint64_t id)
{
    if (view)
        shmring_segment_unmap(view->blocks, shmring_chunk_span(id));
    free(view);
}

void shmring_unmap_views(struct shmring_queue *queue)
{
    for (unsigned size_class = 0; size_class < SHMRING_CLASSES; size_class++)
        for (unsigned chunk = 0; chunk < SHMRING_CHUNKS; chunk++)
            unmap_view(queue->mappings[size_class][chunk].view, shmring_block_id(size_class, chunk, 0));
}

int shmring_lease_open(struct shmring_queue *queue, struct shmring_lease *lease, uint64_t id)
{
    int error = shmring_map_view(queue, id);
    if (error)
        return error;
    struct shmring_view *view = shmring_mappings_of(queue, id)->view;
    view->leases++;
    *lease = (struct shmring_lease){
        .data = view->blocks + shmring_offset_in_chunk(id),
        .id = id,
        .size = RELAXED(shmring_block(queue, id)->size),
        .holder = queue->id,
        .view = view,
        .next = queue->leases,
    };
    if (queue->leases)
        queue->leases->previous = lease;
    queue->leases = lease;
    return 0;
}

void shmring_lease_surrender(struct shmring_queue *queue, struct shmring_lease *lease)
{
    *(lease->previous ? &lease->previous->next : &queue->leases) = lease->next;
    if (lease->next)
        lease->next->previous = lease->previous;
    lease->view->leases--;
    lease->data = NULL;
}

/* Relaxed: a sweeper reads the flags after OWNER, or after the kernel told it of our death or unpinning. */
static void flag_block(struct shmring_queue *queue, uint64_t id, uint32_t flag)
{
    atomic_fetch_or_explicit(&shmring_block(queue, id)->flags, flag, memory_order_relaxed);
}

/* Each unpinning may split a lock, so among very many leases it waits until the last has ended. */
static void unpin(struct shmring_queue *queue, uint64_t id)
{
    if (!--queue->forked_leases)
        shmring_segment_unlock(queue->presence_fd, FIRST_PIN, FIRST_PIN);
    else if (queue->forked_leases < 8 * FEW_LOCKS)
        shmring_segment_unlock(queue->presence_fd, FIRST_PIN + id, 1);
}

void shmring_lease_close(struct shmring_queue *queue, struct shmring_lease *lease, bool for_good)
{
    char *data = lease->data;
    shmring_lease_surrender(queue, lease);
    if (lease->forked) {
        if (lease->view->leases)
            shmring_segment_drop_private_pages(data, shmring_capacity(lease->id));
        else
            unmap_view(lease->view, lease->id);
        unpin(queue, lease->id);
    }
    if (lease->holder != queue->id)
        return;
    if (for_good)
        flag_block(queue, lease->id, SHMRING_BLOCK_ONE_OFF);
    shmring_free(queue, lease->id);
    if (lease->forked)
        shmring_sweep_block(queue, lease->id); /* the children may be long gone */
}

static int compare_ids(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* Pins runs of ids. Among very many, small gaps are pinned too: that can only delay a block's reuse. */
static int pin_leases(struct shmring_queue *queue, int fd, size_t count)
{
    uint64_t *ids = malloc(count * sizeof *ids), *next = ids;
    if (!ids)
        return -ENOMEM;
    for (struct shmring_lease *lease = queue->leases; lease; lease = lease->next)
        *next++ = lease->id;
    qsort(ids, count, sizeof *ids, compare_ids);
    int error = 0;
    for (size_t first = 0, at = 0; at < count && !error; at++)
        if (at + 1 == count || ids[at + 1] - ids[at] > 1 + count / FEW_LOCKS) {
            error = shmring_segment_lock(fd, FIRST_PIN + ids[first], ids[at] - ids[first] + 1);
            first = at + 1;
        }
    free(ids);
    return error;
}

static void make_private(struct shmring_queue *queue, struct shmring_lease *lease)
{
    struct shmring_mappings *mappings = shmring_mappings_of(queue, lease->id);
    struct shmring_view *view = lease->view;
    uint64_t offset = shmring_blocks_offset(queue, lease->id);
    if (mappings->view == view) {
        view->is_private = shmring_segment_make_private(queue->fd, offset, shmring_chunk_span(lease->id), view->blocks);
        mappings->view = NULL;
    }
    if (!view->is_private) /* all of it was too much to ask for */
        shmring_segment_make_private(queue->fd, offset + shmring_offset_in_chunk(lease->id),
                                     shmring_round_to_pages(lease->size), lease->data);
}

int shmring_bequeath_leases(struct shmring_queue *queue)
{
    for (struct shmring_lease *lease = queue->leases; lease; lease = lease->next)
        if (!lease->forked) {
            make_private(queue, lease);
            flag_block(queue, lease->id, SHMRING_BLOCK_FORKED);
            lease->forked = true;
            queue->forked_leases++;
        }
    KILL_POINT("forking");
    int fd = shmring_segment_reopen(queue->fd);
    if (fd < 0 || pin_leases(queue, fd, queue->forked_leases))
        for (struct shmring_lease *lease = queue->leases; lease; lease = lease->next)
            flag_block(queue, lease->id, SHMRING_BLOCK_RETIRED);
    return fd < 0 ? -1 : fd;
}

uint64_t shmring_find_pin(struct shmring_queue *queue, uint64_t id)
{
    uint64_t end = shmring_segment_find_lock(queue->fd, FIRST_PIN + id, 1);
    return end ? end - FIRST_PIN : 0;
}
