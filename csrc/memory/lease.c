#include "memory/lease.h"

#include <errno.h>

#include "memory/block.h"
#include "memory/pins.h"
#include "memory/reclaim.h"
#include "memory/view.h"
#include "os/failure.h"
#include "os/kill_point.h"
#include "os/mapping.h"

int shmring_lease_open(struct shmring_segment *segment, struct shmring_lease *lease, uint64_t id)
{
    int error = shmring_map_view(segment, id);
    if (error)
        return error;
    *lease = (struct shmring_lease){shmring_view_open(segment, id), id, RELAXED(shmring_block(segment, id)->size),
                                    shmring_lineage};
    if (!lease->data)
        return shmring_short_of(ENOMEM, "address space", lease->size);
    segment->leases++;
    segment->leased_bytes += lease->size;
    return 0;
}

bool shmring_lease_is_exclusive(struct shmring_segment *segment, const struct shmring_lease *lease)
{
    return lease->opened_at.forks == shmring_lineage.forks && !shmring_view_is_private(segment, lease->id) &&
           !(RELAXED(shmring_block(segment, lease->id)->flags) & SHMRING_BLOCK_PINNABLE);
}

void shmring_lease_detach(struct shmring_segment *segment, struct shmring_lease *lease)
{
    shmring_view_close(segment, lease->id);
    segment->leases--;
    segment->leased_bytes -= lease->size;
    lease->data = NULL;
}

/* Pins cannot be removed one by one, so they are made anew whenever half of them are no longer needed. */
static void close_inherited(struct shmring_segment *segment, const struct shmring_lease *lease)
{
    segment->inherited_bytes -= lease->size;
    if (!segment->inherited_bytes)
        shmring_unmap_anchor(&segment->pins);
    else if (segment->inherited_bytes <= segment->pinned_bytes / 2)
        shmring_renew_pins(segment);
}

/* Our pin is still there, so nobody else uses the block. With the descriptor and the tables gone, the file is
 * reached through its header's mapping. */
static void release_pinned(struct shmring_segment *segment, uint64_t id)
{
    uint64_t offset = shmring_block_offset(segment, id), size = offset + shmring_capacity(id);
    char *file = shmring_map_again(segment->header, size);
    if (!file)
        return;
    struct shmring_block *block =
        (struct shmring_block *)(file + shmring_table_offset(segment, id)) + shmring_slot_of(id);
    if (!segment->header->is_overlaid) {
        SET_RELAXED(block->committed, 0);
        KILL_POINT("pinned_block_shrinking");
        shmring_discard_mapped(file + offset, shmring_capacity(id));
        SET_RELAXED(block->size, 0);
    }
    /* UNPIN: a sweeper that sees the flag gone also sees that we have finished with the block. */
    atomic_fetch_and_explicit(&block->flags, ~(uint32_t)SHMRING_BLOCK_PINNABLE, memory_order_release);
    shmring_unmap(file, size);
}

static void close_detached(struct shmring_segment *segment, const struct shmring_lease *lease, bool is_inherited)
{
    if (!is_inherited && !shmring_has_descendants_since(lease->opened_at.forks))
        release_pinned(segment, lease->id);
    if (!segment->leases) {
        shmring_unmap_anchor(&segment->pins);
        shmring_lineage_release(&segment->retains_lineage);
    }
}

static void close_own(struct shmring_segment *segment, uint64_t id)
{
    bool is_pinnable = RELAXED(shmring_block(segment, id)->flags) & SHMRING_BLOCK_PINNABLE;
    shmring_free(segment, id);
    if (is_pinnable)
        shmring_sweep_block(segment, id); /* the children may be long gone */
}

void shmring_lease_close(struct shmring_segment *segment, struct shmring_lease *lease)
{
    bool is_inherited = lease->opened_at.generation != shmring_lineage.generation;
    shmring_lease_detach(segment, lease);
    if (segment->fd < 0)
        close_detached(segment, lease, is_inherited);
    else if (is_inherited)
        close_inherited(segment, lease);
    else
        close_own(segment, lease->id);
}
