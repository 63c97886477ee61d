#include "memory/overlay.h"

#include "memory/block.h"
#include "os/kill_point.h"
#include "os/mapping.h"

/* A search that took n steps lets the next n / this many start where it ended. */
#define STEPS_PER_SEARCH 16

static uint64_t capacity_of(unsigned size_class) { return shmring_capacity(shmring_block_id(size_class, 0, 0)); }

uint64_t shmring_overlay_block(unsigned size_class, uint64_t position)
{
    uint64_t first = shmring_first_arena_chunk(size_class), span = shmring_chunk_span(first);
    unsigned doublings = 63 - (unsigned)__builtin_clzll(position / span + 1);
    uint64_t slot = (position + span - (span << doublings)) / capacity_of(size_class);
    return shmring_block_id(size_class, shmring_chunk_of(first) + doublings, slot);
}

static bool exists(struct shmring_segment *segment, uint64_t id)
{
    return shmring_chunk_of(id) < SHMRING_CHUNKS && shmring_table_offset(segment, id);
}

/* Returns where a run of the class's busy blocks that overlaps the range ends, 0 if none does, or an error. */
static int64_t find_busy(struct shmring_segment *segment, unsigned size_class, uint64_t start, uint64_t end)
{
    uint64_t capacity = capacity_of(size_class);
    for (uint64_t at = start & -capacity; at < end;) {
        uint64_t id = shmring_overlay_block(size_class, at), slot = shmring_slot_of(id);
        if (!exists(segment, id))
            break;
        int error = shmring_map_table(segment, id);
        if (error)
            return error;
        uint64_t busy = atomic_load_explicit(shmring_busy_word(segment, id), memory_order_acquire); /* BUSY */
        if ((busy >>= slot % 64)) {
            uint64_t idle = (uint64_t)__builtin_ctzll(busy), rest = ~(busy >> idle);
            uint64_t run = rest ? (uint64_t)__builtin_ctzll(rest) : 64;
            return at + idle * capacity < end ? (int64_t)(at + (idle + run) * capacity) : 0;
        }
        uint64_t in_word = 64 - slot % 64, in_chunk = shmring_slots_in_chunk(id) - slot;
        at += (in_word < in_chunk ? in_word : in_chunk) * capacity;
    }
    return 0;
}

static int64_t find_overlap(struct shmring_segment *segment, unsigned size_class, uint64_t position)
{
    int64_t found = 0;
    for (unsigned other = SHMRING_CLASSES; other-- && !found;)
        if (other != size_class && shmring_table_offset(segment, shmring_first_arena_chunk(other)))
            found = find_busy(segment, other, position, position + capacity_of(size_class));
    return found;
}

uint64_t shmring_overlay_start(struct shmring_segment *segment, unsigned size_class)
{
    struct shmring_cursors *cursors = &segment->cursors[size_class];
    uint64_t uses = RELAXED(cursors->overlay_uses);
    if (!uses)
        return 0;
    SET_RELAXED(cursors->overlay_uses, uses - 1);
    return RELAXED(cursors->overlay);
}

int shmring_overlay_search(struct shmring_segment *segment, unsigned size_class, uint64_t *position)
{
    struct shmring_cursors *cursors = &segment->cursors[size_class];
    uint64_t capacity = capacity_of(size_class), steps = 0;
    for (int64_t end; (end = find_busy(segment, size_class, *position, *position + capacity)) ||
                      (end = find_overlap(segment, size_class, *position));
         steps++) {
        if (end < 0)
            return (int)end;
        *position = shmring_round_up((uint64_t)end, capacity);
    }
    SET_RELAXED(cursors->overlay, *position);
    if (steps >= STEPS_PER_SEARCH)
        SET_RELAXED(cursors->overlay_uses, steps / STEPS_PER_SEARCH);
    return 0;
}

bool shmring_overlay_try_acquire(struct shmring_segment *segment, unsigned size_class, uint64_t position)
{
    uint64_t id = shmring_overlay_block(size_class, position);
    if (!shmring_try_acquire(segment, id, SHMRING_FREE))
        return false;
    /* OVERLAP: each claimer sets its busy bit, fences, and reads the others, so one of two sees the other. */
    atomic_thread_fence(memory_order_seq_cst);
    KILL_POINT("overlap_unchecked");
    if (!find_overlap(segment, size_class, position))
        return true;
    shmring_free(segment, id);
    return false;
}

uint64_t shmring_overlay_committed_bytes(struct shmring_segment *segment)
{
    uint64_t total = 0, file_size = RELAXED(segment->header->identity.file_size);
    for (uint64_t at = 0, reach = 0; SHMRING_ARENA_OFFSET + at < file_size; reach = at) {
        for (unsigned size_class = 0; size_class < SHMRING_CLASSES; size_class++) {
            uint64_t id = shmring_overlay_block(size_class, at);
            if (exists(segment, id) && !shmring_map_table(segment, id)) {
                uint64_t end = (at & -capacity_of(size_class)) + RELAXED(shmring_block(segment, id)->committed);
                reach = end > reach ? end : reach;
            }
        }
        total += reach - at;
        at = reach > at ? reach : shmring_round_up(at + 1, capacity_of(0));
    }
    return total;
}
