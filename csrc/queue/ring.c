/* Places and other_count are relaxed wherever the end's lock is held: LOCK orders them. */
#include "queue/ring.h"

#include <errno.h>
#include <string.h>

#include "os/kill_point.h"
#include "memory/lease.h"
#include "memory/pool.h"

#define PAGE_SIZE (UINT64_C(128) << 10)
#define JUMP_SIZE (sizeof(struct shmring_record) + sizeof(uint64_t))
#define NO_PAGE UINT64_MAX
#define NEEDS_PAGE 1
#define LOCK_ATTEMPTS 64
#define LINE 64
#define PREFETCH_DISTANCE 512

/* A lock holder's working copy of its end. */
struct cursor {
    uint64_t counter, page, offset, limit, bytes;
};

static bool try_lock(struct shmring_queue *queue, struct shmring_end *end)
{
    for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++) {
        uint32_t unlocked = 0;
        if ((!attempt || !RELAXED(end->lock)) &&
            atomic_compare_exchange_strong_explicit(&end->lock, &unlocked, queue->id, memory_order_acquire,
                                                    memory_order_relaxed)) { /* LOCK */
            KILL_POINT("locked");
            return true;
        }
        shmring_pause();
    }
    return false;
}

static inline void unlock(struct shmring_end *end, bool moved)
{
    atomic_store_explicit(&end->lock, 0, memory_order_release); /* LOCK */
    KILL_POINT("unlocked");
    shmring_wake_fence(); /* WAKE, the waker's half, for both events */
    if (shmring_event_is_armed(&end->unlocked))
        shmring_event_wake(&end->unlocked);
    if (moved && shmring_event_is_armed(&end->moved)) {
        SET_RELAXED(end->cpu, shmring_current_cpu());
        shmring_event_wake(&end->moved);
    }
}

static inline struct cursor read_cursor(struct shmring_end *end)
{
    uint64_t counter = shmring_counter(end);
    struct shmring_place *place = &end->places[counter & SHMRING_PLACE_BIT];
    return (struct cursor){counter, RELAXED(place->page), RELAXED(place->offset), RELAXED(place->limit),
                           RELAXED(place->bytes)};
}

static inline void commit(struct shmring_end *end, struct cursor cursor, uint64_t count)
{
    uint64_t counter = (cursor.counter ^ SHMRING_PLACE_BIT) + (count << SHMRING_COUNT_SHIFT);
    struct shmring_place *place = &end->places[counter & SHMRING_PLACE_BIT];
    /* OBSERVE: an observer that reads these too early then sees the counter that made the place spare. */
    atomic_store_explicit(&place->page, cursor.page, memory_order_release);
    atomic_store_explicit(&place->bytes, cursor.bytes, memory_order_release);
    SET_RELAXED(place->offset, cursor.offset);
    SET_RELAXED(place->limit, cursor.limit);
    KILL_POINT("before_commit");
    atomic_store_explicit(&end->counter, counter, memory_order_release); /* COMMIT */
    KILL_POINT("after_commit");
}

struct shmring_observation shmring_observe(struct shmring_end *end)
{
    for (;;) {
        uint64_t counter = shmring_counter(end);
        struct shmring_place *place = &end->places[counter & SHMRING_PLACE_BIT];
        uint64_t page = atomic_load_explicit(&place->page, memory_order_acquire); /* OBSERVE */
        uint64_t bytes = atomic_load_explicit(&place->bytes, memory_order_acquire);
        if (shmring_counter(end) == counter)
            return (struct shmring_observation){counter >> SHMRING_COUNT_SHIFT, page, bytes};
    }
}

static inline int map_page(struct shmring_queue *queue, uint64_t page, char **address)
{
    int error = shmring_block_address(queue, page) ? 0 : shmring_map_blocks(queue, page);
    *address = shmring_block_address(queue, page);
    return error;
}

int shmring_ring_initialize(struct shmring_queue *queue)
{
    struct cursor start = {.limit = PAGE_SIZE - JUMP_SIZE};
    int result = shmring_claim(queue, PAGE_SIZE, SHMRING_BLOCK_PAGE, &start.page);
    if (result < 0)
        return result;
    commit(&queue->header->tail, start, 0);
    commit(&queue->header->head, start, 0);
    return 0;
}

uint64_t shmring_depth(struct shmring_queue *queue)
{
    /* The tail first, so that a pause in between cannot make it exceed maxsize. */
    uint64_t put = shmring_count(&queue->header->tail), head = shmring_counter(&queue->header->head);
    uint64_t taken = head >> SHMRING_COUNT_SHIFT;
    return head & SHMRING_CLOSED_BIT || taken > put ? 0 : put - taken;
}

int shmring_check_room(struct shmring_queue *queue, uint64_t count)
{
    struct shmring_end *tail = &queue->header->tail;
    uint64_t maxsize = queue->identity.maxsize, counter = shmring_counter(tail);
    if (counter & SHMRING_CLOSED_BIT)
        return -ESHUTDOWN;
    /* Relaxed without the lock: a stale other_count only sends us on to the head itself. */
    bool fits = !maxsize || (counter >> SHMRING_COUNT_SHIFT) + count <= RELAXED(tail->other_count) + maxsize ||
                shmring_depth(queue) + count <= maxsize;
    return fits ? 0 : -EAGAIN;
}

/* Tells a sweeper which record names each block; returns the blocks' bytes. Relaxed: COMMIT follows. */
static inline uint64_t stamp_blocks(struct shmring_queue *queue, const struct shmring_buffer *records, uint64_t message)
{
    uint64_t bytes = 0;
    for (size_t offset = 0; offset < records->size; message++) {
        const struct shmring_record *record = (const void *)(records->data + offset);
        for (uint32_t at = 0; at < record->blocks; at++) {
            struct shmring_block *block = shmring_block(queue, shmring_record_blocks(record)[at]);
            SET_RELAXED(block->message, message);
            bytes += RELAXED(block->size);
            KILL_POINT("block_stamped");
        }
        offset += record->size;
    }
    return bytes;
}

static void write_jump(char *at, uint64_t page)
{
    struct shmring_record *jump = (void *)at;
    *jump = (struct shmring_record){.size = JUMP_SIZE, .blocks = 1, .flags = SHMRING_RECORD_JUMP};
    *shmring_record_blocks(jump) = page;
    KILL_POINT("jump_written");
}

/* The consumers have these lines cached; asking early keeps the wait out of the next put. */
static inline void prefetch_for_writing(char *at, size_t size)
{
    for (size_t done = 0; done < size && done < 4 * PREFETCH_DISTANCE; done += LINE)
#if defined(__x86_64__)
        __asm__("prefetchw (%0)" : : "r"(at + done));
#else
        __builtin_prefetch(at + done, 1);
#endif
}

/* `*spare`, if there is one, is a page that already holds the records; it is cleared if it gets used. */
static inline int publish_locked(struct shmring_queue *queue, const struct shmring_buffer *records, uint64_t count,
                                 uint64_t *spare)
{
    struct shmring_end *tail = &queue->header->tail;
    struct cursor cursor = read_cursor(tail);
    uint64_t put = cursor.counter >> SHMRING_COUNT_SHIFT, maxsize = queue->identity.maxsize;
    if (cursor.counter & SHMRING_CLOSED_BIT)
        return -ESHUTDOWN;
    if (maxsize && put + count > RELAXED(tail->other_count) + maxsize) {
        SET_RELAXED(tail->other_count, shmring_count(&queue->header->head));
        if (put + count > RELAXED(tail->other_count) + maxsize)
            return -EAGAIN;
    }
    char *page;
    int error = map_page(queue, cursor.page, &page);
    if (error)
        return error;
    if (cursor.offset + records->size <= cursor.limit) {
        memcpy(page + cursor.offset, records->data, records->size);
        prefetch_for_writing(page + cursor.offset + records->size + PREFETCH_DISTANCE, records->size);
        cursor.offset += records->size;
    } else if (*spare != NO_PAGE) {
        struct shmring_block *block = shmring_block(queue, *spare);
        SET_RELAXED(block->message, put + 1);
        write_jump(page + cursor.offset, *spare);
        cursor.page = *spare;
        cursor.offset = records->size;
        cursor.limit = RELAXED(block->size) - JUMP_SIZE;
        *spare = NO_PAGE;
    } else {
        return NEEDS_PAGE;
    }
    KILL_POINT("record_written");
    cursor.bytes += records->size + stamp_blocks(queue, records, put + 1);
    commit(tail, cursor, count);
    return 0;
}

static inline int publish(struct shmring_queue *queue, const struct shmring_buffer *records, uint64_t count,
                          uint64_t *spare)
{
    if (!try_lock(queue, &queue->header->tail)) {
        int verdict = shmring_check_room(queue, count);
        return verdict ? verdict : -EBUSY;
    }
    int result = publish_locked(queue, records, count, spare);
    unlock(&queue->header->tail, result == 0);
    return result;
}

int shmring_put(struct shmring_queue *queue, const struct shmring_buffer *records, uint64_t count)
{
    uint64_t spare = NO_PAGE;
    int result = publish(queue, records, count, &spare);
    if (result != NEEDS_PAGE)
        return result;
    /* Claimed and filled outside the lock. A large batch gets a page of just its size. */
    uint64_t size = records->size > PAGE_SIZE / 4 ? records->size + JUMP_SIZE : PAGE_SIZE;
    if ((result = shmring_claim_mapped(queue, size, SHMRING_BLOCK_PAGE, &spare)) < 0)
        return result;
    memcpy(shmring_block_address(queue, spare), records->data, records->size);
    result = publish(queue, records, count, &spare);
    if (spare != NO_PAGE)
        shmring_free(queue, spare);
    return result;
}

/* Relaxed: the COMMIT that follows shows the new owner to any sweeper that sees the record as taken. */
static void adopt(struct shmring_queue *queue, uint64_t id)
{
    SET_RELAXED(shmring_block(queue, id)->owner, queue->id);
    KILL_POINT("block_adopted");
}

/* All that can fail happens here, while the record is still queued. */
static inline int copy_record(struct shmring_queue *queue, const struct shmring_record *record,
                              struct shmring_buffer *records, uint64_t *bytes)
{
    uint64_t size = record->size;
    for (uint32_t at = 0; at < record->blocks; at++) {
        uint64_t id = shmring_record_blocks(record)[at];
        int error = shmring_map_view(queue, id);
        if (error)
            return error;
        adopt(queue, id);
        size += RELAXED(shmring_block(queue, id)->size);
    }
    char *copy = shmring_buffer_extend(records, record->size);
    if (!copy)
        return -ENOMEM;
    memcpy(copy, record, record->size);
    *bytes += size;
    return 0;
}

/* Follows at most one jump, so that the lock is held briefly; `*spent` is then the page left behind. */
static inline int64_t take_locked(struct shmring_queue *queue, struct shmring_buffer *records, uint64_t most,
                                  bool past_closing, uint64_t *spent)
{
    struct shmring_end *head = &queue->header->head;
    struct cursor cursor = read_cursor(head);
    uint64_t taken = cursor.counter >> SHMRING_COUNT_SHIFT, count = 0;
    if (cursor.counter & SHMRING_CLOSED_BIT && !past_closing)
        return -ESHUTDOWN;
    if (RELAXED(head->other_count) - taken < most) {
        uint64_t tail = shmring_counter(&queue->header->tail), put = tail >> SHMRING_COUNT_SHIFT;
        if (put == taken)
            return tail & SHMRING_CLOSED_BIT ? -ESHUTDOWN : -EAGAIN;
        SET_RELAXED(head->other_count, put);
        most = put - taken < most ? put - taken : most;
    }
    char *page;
    int error = map_page(queue, cursor.page, &page);
    while (!error && count < most) {
        const struct shmring_record *record = (const void *)(page + cursor.offset);
        if (record->flags & SHMRING_RECORD_JUMP) {
            uint64_t next = *shmring_record_blocks(record);
            if (*spent != NO_PAGE || (error = map_page(queue, next, &page)) ||
                (error = copy_record(queue, record = (const void *)page, records, &cursor.bytes)))
                break;
            adopt(queue, *spent = cursor.page);
            cursor.page = next;
            cursor.offset = 0;
        } else if ((error = copy_record(queue, record, records, &cursor.bytes))) {
            break;
        }
        cursor.offset += record->size;
        count++;
        if (record->flags & SHMRING_RECORD_FALLIBLE)
            break;
    }
    if (!count)
        return error;
    commit(head, cursor, count);
    return (int64_t)count;
}

static inline int64_t take(struct shmring_queue *queue, struct shmring_buffer *records, uint64_t most,
                           bool past_closing)
{
    if (!try_lock(queue, &queue->header->head)) {
        bool closed = shmring_is_closed(&queue->header->tail);
        return shmring_depth(queue) ? -EBUSY : closed ? -ESHUTDOWN : -EAGAIN;
    }
    uint64_t spent = NO_PAGE;
    int64_t result = take_locked(queue, records, most, past_closing, &spent);
    unlock(&queue->header->head, result > 0);
    if (spent != NO_PAGE)
        shmring_free(queue, spent);
    return result;
}

void shmring_abandon(struct shmring_queue *queue, const struct shmring_buffer *records, size_t offset)
{
    while (offset < records->size) {
        const struct shmring_record *record = (const void *)(records->data + offset);
        for (uint32_t at = 0; at < record->blocks; at++)
            shmring_free(queue, shmring_record_blocks(record)[at]);
        offset += record->size;
    }
}

/* Frees what a closed head left queued. If the lock is busy, its holder is doing the same. */
static void discard(struct shmring_queue *queue)
{
    struct shmring_buffer records = {0};
    while (take(queue, &records, PAGE_SIZE, true) > 0) {
        shmring_abandon(queue, &records, 0);
        records.size = 0;
    }
    shmring_buffer_free(&records);
}

int64_t shmring_take(struct shmring_queue *queue, struct shmring_buffer *records, uint64_t most)
{
    int64_t result = take(queue, records, most, false);
    if (result == -ESHUTDOWN && shmring_is_closed(&queue->header->head))
        discard(queue); /* whoever closed it may have died first */
    return result;
}

static int close_end(struct shmring_queue *queue, struct shmring_end *end)
{
    struct shmring_header *header = queue->header;
    if (!try_lock(queue, end))
        return -EBUSY;
    if (end == &header->head && !shmring_is_closed(end))
        SET_RELAXED(header->dropped, shmring_depth(queue));
    atomic_fetch_or_explicit(&end->counter, SHMRING_CLOSED_BIT, memory_order_release); /* COMMIT */
    KILL_POINT("end_closed");
    unlock(end, false);
    shmring_event_wake(&header->tail.moved);
    shmring_event_wake(&header->head.moved);
    shmring_event_wake(&header->all_done);
    return 0;
}

int shmring_close_tail(struct shmring_queue *queue) { return close_end(queue, &queue->header->tail); }

int shmring_close_head(struct shmring_queue *queue)
{
    int error = close_end(queue, &queue->header->head);
    if (!error)
        discard(queue);
    return error;
}

static bool covers_all(struct shmring_header *header, uint64_t done)
{
    return done + (shmring_is_closed(&header->head) ? RELAXED(header->dropped) : 0) >= shmring_count(&header->tail);
}

bool shmring_finish_one(struct shmring_queue *queue)
{
    struct shmring_header *header = queue->header;
    uint64_t done = atomic_load_explicit(&header->done, memory_order_acquire); /* DONE */
    do {
        if (covers_all(header, done))
            return false;
    } while (!atomic_compare_exchange_weak_explicit(&header->done, &done, done + 1, memory_order_acq_rel,
                                                    memory_order_acquire)); /* DONE */
    shmring_wake_fence(); /* WAKE, the waker's half */
    if (shmring_is_finished(queue))
        shmring_event_wake(&header->all_done);
    return true;
}

bool shmring_is_finished(struct shmring_queue *queue)
{
    return covers_all(queue->header, atomic_load_explicit(&queue->header->done, memory_order_acquire)); /* DONE */
}
