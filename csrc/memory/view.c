#include "memory/view.h"

#include <errno.h>
#include <stdlib.h>

#include "memory/bitmap.h"
#include "os/mapping.h"

#define MOST_PRIVATE_RUNS 16

static char *address_of(const struct shmring_view *view, uint64_t slot)
{
    return view->blocks + slot * shmring_capacity(view->id);
}

int shmring_map_view(struct shmring_segment *segment, uint64_t id)
{
    struct shmring_mappings *mappings = shmring_mappings_of(segment, id);
    if (mappings->view)
        return 0;
    uint64_t slots = shmring_slots_in_chunk(id), words = shmring_bitmap_words(slots);
    struct shmring_view *view = calloc(1, sizeof *view + 2 * words * sizeof(uint64_t));
    if (!view)
        return -ENOMEM;
    uint64_t *bitmaps = (uint64_t *)(view + 1);
    *view = (struct shmring_view){
        .id = id - shmring_slot_of(id), .end = slots, .is_leased = bitmaps, .is_private = bitmaps + words};
    int error = shmring_map_table(segment, id);
    if (!error)
        error =
            shmring_map(segment->fd, shmring_block_offset(segment, view->id), shmring_chunk_span(id), &view->blocks);
    if (error)
        free(view);
    else
        mappings->view = view;
    return error;
}

struct shmring_view *shmring_next_view(struct shmring_segment *segment, const struct shmring_view *previous)
{
    unsigned at = previous ? shmring_class_of(previous->id) * SHMRING_CHUNKS + shmring_chunk_of(previous->id) + 1 : 0;
    for (; at < SHMRING_CLASSES * SHMRING_CHUNKS; at++)
        if (segment->mappings[at / SHMRING_CHUNKS][at % SHMRING_CHUNKS].view)
            return segment->mappings[at / SHMRING_CHUNKS][at % SHMRING_CHUNKS].view;
    return NULL;
}

static uint64_t private_neighbours(const struct shmring_view *view, uint64_t slot)
{
    return (uint64_t)(slot && shmring_bit(view->is_private, slot - 1)) +
           (slot + 1 < view->end && shmring_bit(view->is_private, slot + 1));
}

/* Dropping the pages keeps the mapping in one piece, but a sandbox may zero them instead. */
static bool undo_writes(struct shmring_segment *segment, struct shmring_view *view, uint64_t slot)
{
    uint64_t capacity = shmring_capacity(view->id);
    if (segment->fd < 0 || !segment->header->is_overlaid)
        return shmring_drop_private_pages(address_of(view, slot), capacity);
    return shmring_remap_private(segment->fd, shmring_block_offset(segment, view->id + slot), capacity,
                                 address_of(view, slot));
}

/* Makes a copy-on-write slot show the file again. It turns shared, unless that would cost too many mappings. */
static bool reset_slot(struct shmring_segment *segment, struct shmring_view *view, uint64_t slot)
{
    uint64_t capacity = shmring_capacity(view->id), neighbours = private_neighbours(view, slot);
    bool stays_private = segment->fd < 0 || (neighbours == 2 && view->private_runs >= MOST_PRIVATE_RUNS);
    if (stays_private && undo_writes(segment, view, slot))
        return true;
    if (segment->fd < 0 || !shmring_remap_shared(segment->fd, shmring_block_offset(segment, view->id + slot), capacity,
                                                 address_of(view, slot)))
        return shmring_drop_private_pages(address_of(view, slot), capacity);
    shmring_clear_bit(view->is_private, slot);
    view->private_runs += neighbours - 1;
    return true;
}

char *shmring_view_open(struct shmring_segment *segment, uint64_t id)
{
    struct shmring_view *view = shmring_mappings_of(segment, id)->view;
    uint64_t slot = shmring_slot_of(id);
    /* An idle slot may hold stale pages: gVisor copies the neighbours of a page that is written. */
    if (view->private_runs && shmring_bit(view->is_private, slot) && !reset_slot(segment, view, slot))
        return NULL;
    shmring_set_bit(view->is_leased, slot);
    view->leases++;
    return address_of(view, slot);
}

static void trim_view(struct shmring_segment *segment, struct shmring_view *view)
{
    uint64_t first = shmring_next_bit(view->is_leased, view->end, view->first, true);
    uint64_t end = view->leases ? shmring_end_of_bits(view->is_leased, view->end) : first;
    shmring_unmap(address_of(view, view->first), (first - view->first) * shmring_capacity(view->id));
    shmring_unmap(address_of(view, end), (view->end - end) * shmring_capacity(view->id));
    view->first = first;
    view->end = end;
    if (!view->leases) {
        shmring_mappings_of(segment, view->id)->view = NULL;
        free(view);
    }
}

void shmring_view_close(struct shmring_segment *segment, uint64_t id)
{
    struct shmring_view *view = shmring_mappings_of(segment, id)->view;
    uint64_t slot = shmring_slot_of(id);
    shmring_clear_bit(view->is_leased, slot);
    view->leases--;
    if (view->private_runs && shmring_bit(view->is_private, slot))
        reset_slot(segment, view, slot);
    if (segment->fd < 0)
        trim_view(segment, view);
}

bool shmring_view_is_private(struct shmring_segment *segment, uint64_t id)
{
    return shmring_bit(shmring_mappings_of(segment, id)->view->is_private, shmring_slot_of(id));
}

/* It skips the slots that are copy-on-write already, whose writes a new mapping would lose. */
static bool make_range_private(struct shmring_segment *segment, struct shmring_view *view, uint64_t at, uint64_t end)
{
    while ((at = shmring_next_bit(view->is_private, end, at, false)) < end) {
        uint64_t stop = shmring_next_bit(view->is_private, end, at, true);
        uint64_t offset = shmring_block_offset(segment, view->id + at), size = (stop - at) * shmring_capacity(view->id);
        if (!(segment->fd < 0 ? shmring_remap_private_from(&segment->pins, offset, size, address_of(view, at))
                              : shmring_remap_private(segment->fd, offset, size, address_of(view, at))))
            return false;
        while (at < stop)
            shmring_set_bit(view->is_private, at++);
    }
    return true;
}

static bool make_view_private(struct shmring_segment *segment, struct shmring_view *view)
{
    uint64_t at = shmring_next_bit(view->is_leased, view->end, view->first, true);
    uint64_t end = shmring_end_of_bits(view->is_leased, view->end);
    if (shmring_count_runs(view->is_leased, view->is_private, view->end) > MOST_PRIVATE_RUNS &&
        make_range_private(segment, view, at, end))
        return true;
    for (uint64_t stop; (at = shmring_next_bit(view->is_leased, end, at, true)) < end; at = stop)
        if (!make_range_private(segment, view, at, stop = shmring_next_bit(view->is_leased, end, at, false)))
            return false;
    return true;
}

bool shmring_make_views_private(struct shmring_segment *segment)
{
    bool is_done = true;
    for (struct shmring_view *view = NULL; is_done && (view = shmring_next_view(segment, view));) {
        is_done = make_view_private(segment, view);
        view->private_runs = shmring_count_runs(view->is_private, view->is_private, view->end);
    }
    return is_done;
}

void shmring_trim_views(struct shmring_segment *segment)
{
    for (struct shmring_view *view = shmring_next_view(segment, NULL), *next; view; view = next) {
        next = shmring_next_view(segment, view);
        trim_view(segment, view);
    }
}
