#include "memory/reclaim.h"

#include "os/kill_point.h"
#include "memory/lease.h"
#include "memory/pool.h"
#include "queue/ring.h"
#include "os/file.h"

#define TIDY_BUDGET (20 * SHMRING_MILLISECOND)
#define NOT_WORTH_TIDYING (UINT64_C(2) << 20)
#define REMEMBERED_OWNERS 64

/* One walk over blocks. */
struct pass {
    struct shmring_queue *queue;
    bool (*visit)(struct pass *pass, uint64_t id); /* false ends the walk */
    uint64_t total;
    int64_t now;
    uint64_t pinned_until; /* blocks before this id were just seen to be pinned */
    /* Probing is a system call. Death is final, and a stale "alive" only puts a block off. */
    struct {
        uint32_t id;
        bool alive;
    } owners[REMEMBERED_OWNERS];
};

static bool walk_class(struct pass *pass, unsigned size_class)
{
    for (unsigned chunk = 0; chunk < SHMRING_CHUNKS; chunk++) {
        uint64_t first = shmring_block_id(size_class, chunk, 0);
        if (!shmring_chunk_exists(pass->queue, first) || shmring_map_table(pass->queue, first))
            break;
        for (uint64_t slot = 0; slot < shmring_slots_in_chunk(first); slot++)
            if (!pass->visit(pass, first + slot))
                return false;
    }
    return true;
}

static bool walk_pool(struct pass *pass)
{
    for (unsigned size_class = 0; size_class < SHMRING_CLASSES; size_class++)
        if (!walk_class(pass, size_class))
            return false;
    return true;
}

static bool is_alive(struct pass *pass, uint32_t id)
{
    unsigned at = id % REMEMBERED_OWNERS;
    if (pass->owners[at].id != id) {
        pass->owners[at].id = id;
        pass->owners[at].alive = shmring_is_alive(pass->queue, id);
    }
    return pass->owners[at].alive;
}

/* Whether the ring still needs the block. Exact for an owner known to be dead: it will publish nothing
 * more, and a consumer that takes the block meanwhile changes the owner first. */
static bool is_queued(struct shmring_queue *queue, uint64_t id)
{
    uint64_t message = RELAXED(shmring_block(queue, id)->message);
    struct shmring_observation head = shmring_observe(&queue->header->head);
    return id == head.page || (head.count < message && message <= shmring_count(&queue->header->tail));
}

static bool free_if_abandoned(struct pass *pass, uint64_t id)
{
    struct shmring_queue *queue = pass->queue;
    struct shmring_block *block = shmring_block(queue, id);
    uint32_t owner = atomic_load_explicit(&block->owner, memory_order_acquire); /* OWNER */
    if (owner == SHMRING_FREE || (id < pass->pinned_until && RELAXED(block->flags) & SHMRING_BLOCK_FORKED))
        return false;
    if (is_alive(pass, owner) || is_queued(queue, id) || !shmring_seize(queue, id, owner))
        return false;
    KILL_POINT("block_reclaimed");
    /* Pins are checked as the owner: SHMRING_NOBODY may have come and gone since it was read. */
    uint32_t flags = RELAXED(block->flags);
    pass->pinned_until = flags & SHMRING_BLOCK_FORKED ? shmring_find_pin(queue, id) : 0;
    bool pinned = pass->pinned_until || flags & SHMRING_BLOCK_RETIRED;
    if (!pinned) {
        SET_RELAXED(block->flags, flags & ~(uint32_t)SHMRING_BLOCK_FORKED);
        /* The dead owner may have committed more than it noted. */
        shmring_shrink(queue, id, RELAXED(block->committed));
    }
    shmring_free(queue, id);
    return !pinned;
}

static bool sweep_block(struct pass *pass, uint64_t id)
{
    pass->total += free_if_abandoned(pass, id);
    return true;
}

uint64_t shmring_sweep(struct shmring_queue *queue, unsigned size_class)
{
    struct pass pass = {.queue = queue, .visit = sweep_block};
    walk_class(&pass, size_class);
    return pass.total;
}

void shmring_sweep_block(struct shmring_queue *queue, uint64_t id)
{
    free_if_abandoned(&(struct pass){.queue = queue}, id);
}

static bool empty_if_free(struct shmring_queue *queue, uint64_t id)
{
    struct shmring_block *block = shmring_block(queue, id);
    if (!RELAXED(block->committed) || RELAXED(block->owner) != SHMRING_FREE || !shmring_seize(queue, id, SHMRING_FREE))
        return false;
    shmring_shrink(queue, id, 0);
    shmring_free(queue, id);
    return true;
}

static bool tidy_block(struct pass *pass, uint64_t id)
{
    struct shmring_block *block = shmring_block(pass->queue, id);
    free_if_abandoned(pass, id);
    if (shmring_is_surplus(block, pass->now) && empty_if_free(pass->queue, id))
        return shmring_coarse_now() - pass->now < TIDY_BUDGET;
    /* An owner may be committing more than it has noted, and die. */
    uint64_t committed = RELAXED(block->committed), size = RELAXED(block->owner) ? RELAXED(block->size) : 0;
    pass->total += size > committed ? size : committed;
    return true;
}

static bool reschedule(struct shmring_queue *queue, int64_t from, int64_t to)
{
    return atomic_compare_exchange_strong_explicit(&queue->header->tidy_at, &from, to, memory_order_acquire,
                                                   memory_order_relaxed); /* TIDY */
}

void shmring_tidy(struct shmring_queue *queue)
{
    struct pass pass = {.queue = queue, .visit = tidy_block, .now = shmring_coarse_now()};
    int64_t next = pass.now + SHMRING_TIDY_PERIOD;
    if (!reschedule(queue, RELAXED(queue->header->tidy_at), next))
        return;
    KILL_POINT("tidying");
    if (!walk_pool(&pass))
        reschedule(queue, next, 1);
    else if (pass.total < NOT_WORTH_TIDYING)
        reschedule(queue, next, 0); /* fails if the pool grew meanwhile */
}

static bool release_block(struct pass *pass, uint64_t id)
{
    free_if_abandoned(pass, id);
    empty_if_free(pass->queue, id);
    return true;
}

void shmring_release_spare_memory(struct shmring_queue *queue)
{
    walk_pool(&(struct pass){.queue = queue, .visit = release_block});
}

void shmring_tidy_if_alone(struct shmring_queue *queue)
{
    if (queue->id && !shmring_segment_find_lock(queue->presence_fd, SHMRING_FIRST_ID, UINT32_MAX))
        shmring_release_spare_memory(queue);
}

static bool count_if_leased(struct pass *pass, uint64_t id)
{
    struct shmring_block *block = shmring_block(pass->queue, id);
    free_if_abandoned(pass, id);
    if (RELAXED(block->owner) != SHMRING_FREE && !(RELAXED(block->flags) & SHMRING_BLOCK_PAGE) &&
        !is_queued(pass->queue, id))
        pass->total += RELAXED(block->size);
    return true;
}

uint64_t shmring_leased_bytes(struct shmring_queue *queue)
{
    struct pass pass = {.queue = queue, .visit = count_if_leased};
    walk_pool(&pass);
    return pass.total;
}
