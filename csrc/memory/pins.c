#include "memory/pins.h"

#include <errno.h>

#include "memory/bitmap.h"
#include "memory/buffer.h"
#include "memory/lineage.h"
#include "memory/view.h"
#include "os/kill_point.h"
#include "os/mapping.h"

#define FIRST_PIN (UINT64_C(1) << 48) /* past every participant's byte */
#define MOST_PINS_PER_VIEW 32         /* the kernel keeps a file's locks in one list */

void shmring_make_leases_pinnable(struct shmring_segment *segment)
{
    for (struct shmring_view *view = NULL; (view = shmring_next_view(segment, view));)
        for (uint64_t slot = 0; (slot = shmring_next_bit(view->is_leased, view->end, slot, true)) < view->end; slot++) {
            /* Relaxed: a sweeper reads the flags after OWNER, or after the kernel told it that we are gone. */
            _Atomic uint32_t *flags = &shmring_block(segment, view->id + slot)->flags;
            if (!(RELAXED(*flags) & SHMRING_BLOCK_PINNABLE))
                atomic_fetch_or_explicit(flags, SHMRING_BLOCK_PINNABLE, memory_order_relaxed);
        }
    KILL_POINT("leases_flagged");
}

/* Among many runs, the gaps are pinned too. That can only delay a block's reuse. */
static bool add_ranges(const struct shmring_view *view, struct shmring_buffer *ranges)
{
    uint64_t end = shmring_end_of_bits(view->is_leased, view->end);
    bool is_scattered = shmring_count_runs(view->is_leased, view->is_leased, end) > MOST_PINS_PER_VIEW;
    for (uint64_t at = 0, stop; (at = shmring_next_bit(view->is_leased, end, at, true)) < end; at = stop) {
        stop = is_scattered ? end : shmring_next_bit(view->is_leased, end, at, false);
        struct shmring_range *range = (void *)shmring_buffer_extend(ranges, sizeof *range);
        if (!range)
            return false;
        *range = (struct shmring_range){FIRST_PIN + view->id + at, stop - at};
    }
    return true;
}

int shmring_pin_leases(struct shmring_segment *segment, void **anchor)
{
    struct shmring_buffer ranges = {0};
    int error = 0;
    for (struct shmring_view *view = NULL; !error && (view = shmring_next_view(segment, view));)
        error = add_ranges(view, &ranges) ? 0 : -ENOMEM;
    if (!error)
        error = shmring_hold_with_spare(segment->fd, (void *)ranges.data, ranges.size / sizeof(struct shmring_range),
                                        true, anchor);
    shmring_buffer_free(&ranges);
    return error;
}

int shmring_renew_pins(struct shmring_segment *segment)
{
    void *anchor;
    int error = shmring_pin_leases(segment, &anchor);
    if (error)
        return error;
    KILL_POINT("pins_renewed");
    shmring_unmap_anchor(&segment->pins);
    segment->pins = anchor;
    segment->pinned_bytes = segment->inherited_bytes;
    return 0;
}

bool shmring_has_kept_blocks(struct shmring_segment *segment)
{
    return segment->leases || shmring_presence_find(segment->fd, FIRST_PIN, FIRST_PIN);
}

uint64_t shmring_find_pin(struct shmring_segment *segment, uint64_t id)
{
    uint64_t end = shmring_presence_find(segment->fd, FIRST_PIN + id, 1);
    return end ? end - FIRST_PIN : 0;
}
