#include "memory/reclaim.h"

#include "memory/block.h"
#include "memory/overlay.h"
#include "memory/pins.h"
#include "os/file.h"
#include "os/kill_point.h"
#include "os/mapping.h"

#define SWEEP_TIME (500 * SHMRING_MICROSECOND)
#define TRIM_TIME (1500 * SHMRING_MICROSECOND)
#define DISCARD_STEP (UINT64_C(4) << 20) /* in small pages, this takes up to a millisecond */
#define BLOCKS_PER_CLOCK_READING 128
#define NOT_WORTH_TRIMMING (UINT64_C(2) << 20)
#define REMEMBERED_OWNERS 256
#define UNFINISHED 1 /* as a trim's time, it is long overdue */

/* One walk over blocks. */
struct pass {
    struct shmring_segment *segment;
    void (*visit)(struct pass *pass, uint64_t id);
    uint64_t cursor;  /* the next block */
    int64_t deadline; /* 0 if there is none */
    bool was_slow;    /* the visit made a system call */
    bool must_repeat; /* the visit did only one step of its job */
    uint64_t freed, total;
    int64_t now;
    uint64_t pinned_until; /* blocks before this id were just seen to be pinned */
    /* Probing is a system call. Death is final, and a stale "alive" only puts a block off. */
    uint32_t owners[REMEMBERED_OWNERS];
    bool is_alive[REMEMBERED_OWNERS];
};

static bool is_out_of_time(const struct pass *pass)
{
    return pass->deadline && (pass->was_slow || pass->cursor % BLOCKS_PER_CLOCK_READING == 0) &&
           shmring_now() > pass->deadline;
}

/* Visits the rest of the cursor's class. Returns false if the time ran out. */
static bool walk_class(struct pass *pass)
{
    unsigned size_class = shmring_class_of(pass->cursor);
    for (unsigned chunk = shmring_chunk_of(pass->cursor); chunk < SHMRING_CHUNKS; chunk++) {
        if (!shmring_table_offset(pass->segment, pass->cursor) || shmring_map_table(pass->segment, pass->cursor))
            break;
        while (shmring_slot_of(pass->cursor) < shmring_slots_in_chunk(pass->cursor)) {
            pass->was_slow = pass->must_repeat = false;
            pass->visit(pass, pass->cursor);
            pass->cursor += !pass->must_repeat;
            if (is_out_of_time(pass))
                return false;
        }
        pass->cursor = shmring_block_id(size_class, chunk + 1, 0);
    }
    return true;
}

static bool walk_pool(struct pass *pass)
{
    for (unsigned size_class = shmring_class_of(pass->cursor); size_class < SHMRING_CLASSES; size_class++) {
        if (!walk_class(pass))
            return false;
        pass->cursor = shmring_block_id(size_class + 1, 0, 0);
    }
    return true;
}

static bool is_alive(struct pass *pass, uint32_t id)
{
    unsigned at = id % REMEMBERED_OWNERS;
    if (pass->owners[at] != id) {
        pass->owners[at] = id;
        pass->is_alive[at] = shmring_is_alive(pass->segment, id);
        pass->was_slow = true;
    }
    return pass->is_alive[at];
}

/* Returns the size to shrink to next, on the way from `size` down to `target`. */
static uint64_t step_down(struct pass *pass, uint64_t size, uint64_t target)
{
    uint64_t next = size ? (size - 1) & -DISCARD_STEP : 0;
    pass->was_slow = true;
    pass->must_repeat = next > target;
    return next > target ? next : target;
}

/* A dead owner may have allocated pages up to the block's size without noting them. */
static void discard_unnoted_pages(struct pass *pass, uint64_t id)
{
    struct shmring_block *block = shmring_block(pass->segment, id);
    if (pass->segment->header->is_overlaid)
        return;
    uint64_t size = step_down(pass, RELAXED(block->size), RELAXED(block->committed));
    shmring_file_discard(pass->segment->fd, shmring_block_offset(pass->segment, id) + size,
                         shmring_capacity(id) - size);
    SET_RELAXED(block->size, size);
}

static void free_if_abandoned(struct pass *pass, uint64_t id)
{
    struct shmring_segment *segment = pass->segment;
    struct shmring_block *block = shmring_block(segment, id);
    uint32_t owner = atomic_load_explicit(&block->owner, memory_order_acquire); /* OWNER */
    if (owner == SHMRING_FREE || owner == segment->id ||
        (id < pass->pinned_until && RELAXED(block->flags) & SHMRING_BLOCK_PINNABLE))
        return;
    /* The first answer spares a backlog the probes. Only the one after the owner's death is exact. */
    if (segment->channel->refers_to(segment, id) || is_alive(pass, owner) || segment->channel->refers_to(segment, id) ||
        !shmring_try_acquire(segment, id, owner))
        return;
    KILL_POINT("block_reclaimed");
    pass->was_slow = true;
    /* Pins are checked as the owner: SHMRING_NOBODY may have come and gone since it was read. */
    uint32_t flags = atomic_load_explicit(&block->flags, memory_order_acquire); /* UNPIN */
    pass->pinned_until = flags & SHMRING_BLOCK_PINNABLE ? shmring_find_pin(segment, id) : 0;
    if (!pass->pinned_until)
        discard_unnoted_pages(pass, id);
    if (pass->pinned_until || pass->must_repeat) {
        shmring_disown(segment, id);
        return;
    }
    SET_RELAXED(block->flags, 0);
    shmring_free(segment, id);
    pass->freed++;
}

uint64_t shmring_sweep(struct shmring_segment *segment, unsigned size_class)
{
    uint64_t first = shmring_block_id(size_class, 0, 0);
    struct pass pass = {.segment = segment,
                        .visit = free_if_abandoned,
                        .cursor = first + RELAXED(segment->cursors[size_class].sweep),
                        .deadline = shmring_now() + SWEEP_TIME};
    SET_RELAXED(segment->cursors[size_class].sweep, walk_class(&pass) ? 0 : pass.cursor - first);
    return pass.freed;
}

void shmring_sweep_block(struct shmring_segment *segment, uint64_t id)
{
    free_if_abandoned(&(struct pass){.segment = segment}, id);
}

static void shrink_if_free(struct pass *pass, uint64_t id)
{
    struct shmring_segment *segment = pass->segment;
    struct shmring_block *block = shmring_block(segment, id);
    if (segment->header->is_overlaid || !RELAXED(block->committed) || RELAXED(block->owner) != SHMRING_FREE ||
        !shmring_try_acquire(segment, id, SHMRING_FREE))
        return;
    SET_RELAXED(block->size, 0); /* or freeing it would count as a use */
    shmring_shrink(segment, id, step_down(pass, RELAXED(block->committed), 0));
    shmring_free(segment, id);
}

static void trim_block(struct pass *pass, uint64_t id)
{
    struct shmring_block *block = shmring_block(pass->segment, id);
    free_if_abandoned(pass, id);
    if (shmring_is_surplus(block, pass->now))
        shrink_if_free(pass, id);
    /* An owner may be allocating more than it has noted, and die. */
    uint64_t committed = RELAXED(block->committed), size = RELAXED(block->owner) ? RELAXED(block->size) : 0;
    if (!pass->must_repeat)
        pass->total += size > committed ? size : committed;
}

void shmring_schedule_trim(struct shmring_segment *segment)
{
    /* 0 means that none is due, and adding 1 makes it overdue. Any change also keeps a running trim from
     * cancelling the next. TRIM: a trim that reads the new time sees the size of the caller's block. */
    atomic_fetch_add_explicit(&segment->header->trim_at, 1, memory_order_release);
}

static bool reschedule(struct shmring_segment *segment, int64_t from, int64_t to)
{
    return atomic_compare_exchange_strong_explicit(&segment->header->trim_at, &from, to, memory_order_acq_rel,
                                                   memory_order_relaxed); /* TRIM */
}

void shmring_trim(struct shmring_segment *segment)
{
    struct shmring_segment_header *header = segment->header;
    struct pass pass = {.segment = segment, .visit = trim_block, .now = shmring_coarse_now()};
    int64_t due = RELAXED(header->trim_at), next = pass.now + SHMRING_TRIM_PERIOD;
    if (!reschedule(segment, due, next))
        return;
    KILL_POINT("trimming");
    pass.deadline = shmring_now() + TRIM_TIME;
    /* If the pool has grown since the walk began, the blocks behind the cursor need another. */
    if ((pass.cursor = RELAXED(header->trim_cursor)))
        pass.total = due == UNFINISHED ? RELAXED(header->trim_total) : NOT_WORTH_TRIMMING;
    bool is_finished = walk_pool(&pass);
    SET_RELAXED(header->trim_cursor, is_finished ? 0 : pass.cursor);
    SET_RELAXED(header->trim_total, pass.total);
    if (!is_finished)
        reschedule(segment, next, UNFINISHED);
    else if (pass.total < NOT_WORTH_TRIMMING)
        reschedule(segment, next, 0);
}

static void release_block(struct pass *pass, uint64_t id)
{
    free_if_abandoned(pass, id);
    shrink_if_free(pass, id);
}

void shmring_release_spare_memory(struct shmring_segment *segment)
{
    walk_pool(&(struct pass){.segment = segment, .visit = release_block});
}

static void count_if_leased(struct pass *pass, uint64_t id)
{
    struct shmring_block *block = shmring_block(pass->segment, id);
    free_if_abandoned(pass, id);
    if (!pass->must_repeat && RELAXED(block->owner) != SHMRING_FREE &&
        !(RELAXED(block->flags) & SHMRING_BLOCK_INTERNAL) && !pass->segment->channel->refers_to(pass->segment, id))
        pass->total += RELAXED(block->size);
}

uint64_t shmring_leased_bytes(struct shmring_segment *segment)
{
    struct pass pass = {.segment = segment, .visit = count_if_leased};
    walk_pool(&pass);
    return pass.total;
}

static void count_outside_arena(struct pass *pass, uint64_t id)
{
    if (!shmring_slot_of(id))
        pass->total += shmring_table_size(id);
    if (!shmring_is_in_arena(pass->segment, id))
        pass->total += RELAXED(shmring_block(pass->segment, id)->committed);
}

uint64_t shmring_committed_bytes(struct shmring_segment *segment)
{
    struct shmring_file_status status = shmring_file_status(segment->fd);
    if (status.committed < status.length)
        return status.committed;
    /* The system may be counting holes, so we count what the blocks have noted. */
    struct pass pass = {.segment = segment, .visit = count_outside_arena, .total = shmring_header_size(segment)};
    walk_pool(&pass);
    return pass.total + (segment->header->is_overlaid ? shmring_overlay_committed_bytes(segment) : 0);
}
