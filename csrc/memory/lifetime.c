#include "memory/lifetime.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "memory/lineage.h"
#include "memory/pins.h"
#include "memory/reclaim.h"
#include "memory/view.h"
#include "os/file.h"
#include "os/kill_point.h"
#include "os/mapping.h"

static struct shmring_segment *open_segments;
static const char *fork_failure;

int shmring_segment_open(struct shmring_segment **result, const struct shmring_channel *channel, int fd, bool is_new)
{
    struct shmring_segment *segment = calloc(1, sizeof *segment);
    if (!segment) {
        shmring_file_close(&fd);
        return -ENOMEM;
    }
    int error = (is_new ? shmring_segment_format : shmring_segment_map)(segment, channel, fd);
    if (error) {
        free(segment);
        return error;
    }
    segment->next = open_segments;
    if (open_segments)
        open_segments->previous = segment;
    *result = open_segments = segment;
    shmring_lineage_retain(&segment->retains_lineage);
    return 0;
}

void shmring_segment_detach(struct shmring_segment *segment)
{
    if (segment->fd < 0)
        return;
    if (shmring_is_alone(segment)) /* or spare memory would stay for as long as a name or a mapping does */
        shmring_release_spare_memory(segment);
    if (segment->leases) {
        if (shmring_renew_pins(segment))
            return;
        shmring_make_leases_pinnable(segment);
    }
    shmring_trim_views(segment);
    shmring_unmap_chunks(segment);
    shmring_unmap_anchor(&segment->presence);
    /* The header's mapping moves to a description of its own, so that a witness sees the channel as closed. */
    int own = shmring_file_reopen(segment->fd, O_RDWR);
    if (own >= 0)
        shmring_remap_shared(own, 0, shmring_header_size(segment), segment->header);
    shmring_file_close(&own);
    shmring_file_close(&segment->fd);
    segment->id = 0;
    if (!segment->leases || !segment->has_forked_leases)
        shmring_lineage_release(&segment->retains_lineage);
}

void shmring_segment_close(struct shmring_segment *segment)
{
    shmring_segment_detach(segment);
    shmring_unmap(segment->header, shmring_header_size(segment));
    *(segment->previous ? &segment->previous->next : &open_segments) = segment->next;
    if (segment->next)
        segment->next->previous = segment->previous;
    free(segment);
}

/* A detached segment's pins cover all its leases already, and the child inherits them. */
static const char *prepare_for_fork(struct shmring_segment *segment)
{
    segment->has_forked_leases = true;
    shmring_lineage_retain(&segment->retains_lineage);
    if (segment->fd >= 0 && shmring_file_status(segment->fd).inode != segment->inode)
        return "something has closed that queue's file descriptor (close the queue first)";
    if (!shmring_make_views_private(segment))
        return "there is no room for private copies of them (see ulimit -d and -v, vm.overcommit_memory and "
               "vm.max_map_count)";
    if (segment->fd < 0)
        return NULL;
    shmring_make_leases_pinnable(segment);
    int error = shmring_pin_leases(segment, &segment->child_pins);
    KILL_POINT("forking");
    if (error == -EMFILE || error == -ENFILE)
        return "no file descriptor is free (see ulimit -n)";
    return error ? "their shared memory could not be opened again and locked" : NULL;
}

void shmring_before_fork(void)
{
    bool has_leases = false;
    fork_failure = NULL;
    for (struct shmring_segment *segment = open_segments; segment; segment = segment->next)
        if (segment->leases) {
            const char *failure = prepare_for_fork(segment);
            fork_failure = failure ? failure : fork_failure;
            has_leases = true;
        }
    if (has_leases)
        shmring_lineage_add_fork();
}

void shmring_after_fork_in_parent(void)
{
    for (struct shmring_segment *segment = open_segments; segment; segment = segment->next)
        shmring_unmap_anchor(&segment->child_pins);
    shmring_lineage_after_fork(false);
}

void shmring_after_fork_in_child(void)
{
    for (struct shmring_segment *segment = open_segments; segment; segment = segment->next) {
        segment->presence = NULL; /* a child does not inherit that mapping */
        segment->id = 0;
        segment->inherited_bytes = segment->pinned_bytes = segment->leased_bytes;
        if (segment->child_pins) {
            shmring_unmap_anchor(&segment->pins);
            segment->pins = segment->child_pins;
            segment->child_pins = NULL;
        }
    }
    shmring_lineage_after_fork(true);
}

const char *shmring_fork_failure(void) { return fork_failure; }
