/* A block's stamp is the number of the message that needs it, counting from 1. Stamps and other_count are
 * relaxed: they are written under the lock, and COMMIT follows. */
#include "queue/ring.h"

#include <errno.h>
#include <string.h>

#include "memory/block.h"
#include "memory/pool.h"
#include "memory/view.h"
#include "os/failure.h"
#include "os/file.h"
#include "queue/depth.h"
#include "queue/end.h"
#include "queue/pace.h"
#include "queue/readiness.h"

#define RING_BLOCK_SIZE (UINT64_C(128) << 10)
#define FIRST_BLOCK_SIZE (UINT64_C(16) << 10) /* many a channel carries only a few messages */
#define JUMP_SIZE sizeof(struct shmring_jump)
#define NO_BLOCK UINT64_MAX
#define NEEDS_BLOCK 1
/* In a stamp: the block is needed even if that message has not been put yet. */
#define STAMP_IS_FIRM (UINT64_C(1) << 63)
#define STAMP_INDEX_SHIFT 62 /* this bit says which of the file's queues it is */
#define STAMP_NUMBER ((UINT64_C(1) << STAMP_INDEX_SHIFT) - 1)
/* A queue that drops its oldest messages grows up to this while a consumer is stopped inside its lock. */
#define MOST_OVERFLOW (UINT64_C(64) << 20)
#define SENTINEL_SIZE 16 /* the smallest record: None, a bool or a small int */
#define MOST_OVERDRAFT 64
#define CACHE_LINE 64
#define PREFETCH_DISTANCE 512

enum purpose { TO_READ, TO_SKIP, TO_MAKE_WAY /* only what exceeds most_kept */, TO_DROP /* also from a closed head */ };

static inline int map_ring_block(struct shmring_queue *queue, uint64_t id, char **address)
{
    int error = shmring_block_address(queue->segment, id) ? 0 : shmring_map_blocks(queue->segment, id);
    *address = shmring_block_address(queue->segment, id);
    return error;
}

int shmring_ring_initialize(struct shmring_queue *queue)
{
    struct shmring_cursor start = {.limit = FIRST_BLOCK_SIZE - JUMP_SIZE};
    int result = shmring_claim(queue->segment, FIRST_BLOCK_SIZE, SHMRING_BLOCK_INTERNAL, &start.block);
    if (result < 0)
        return result;
    shmring_commit(&queue->header->tail, start, 0);
    shmring_commit(&queue->header->head, (struct shmring_cursor){.block = start.block}, 0);
    return 0;
}

/* This is exact for a dead owner: it will publish nothing more, and a consumer that takes the block meanwhile
 * changes the owner first. The stamp is read after the head, whose COMMIT shows what a put-back stamped. */
static bool refers_to(struct shmring_segment *segment, uint64_t index, uint64_t id)
{
    struct shmring_queue_header *header = &((struct shmring_file_header *)segment->header)->queues[index];
    struct shmring_observation head = shmring_observe(&header->head);
    uint64_t stamp = RELAXED(shmring_block(segment, id)->stamp), message = stamp & STAMP_NUMBER;
    return id == head.block || ((stamp >> STAMP_INDEX_SHIFT & 1) == index && head.count < message &&
                                (stamp & STAMP_IS_FIRM || message <= shmring_count(&header->tail)));
}

bool shmring_ring_refers_to(struct shmring_segment *segment, uint64_t id)
{
    return refers_to(segment, 0, id) || (segment->channel->magic == SHMRING_PIPE_MAGIC && refers_to(segment, 1, id));
}

static inline void stamp(struct shmring_queue *queue, struct shmring_block *block, uint64_t message)
{
    SET_RELAXED(block->stamp, message | queue->index << STAMP_INDEX_SHIFT);
}

/* Numbers the records from `message` on. Returns the bytes of their blocks. */
static inline uint64_t stamp_blocks(struct shmring_queue *queue, const struct shmring_buffer *records, size_t offset,
                                    uint64_t message)
{
    uint64_t bytes = 0;
    for (; offset < records->size; message++) {
        const struct shmring_record *record = (const void *)(records->data + offset);
        for (uint32_t at = 0; at < record->blocks; at++) {
            struct shmring_block *block = shmring_block(queue->segment, shmring_record_blocks(record)[at]);
            stamp(queue, block, message);
            bytes += RELAXED(block->size);
            KILL_POINT("block_stamped");
        }
        offset += record->size;
    }
    return bytes;
}

static struct shmring_jump jump_to(uint64_t block, uint64_t offset)
{
    return (struct shmring_jump){{.size = JUMP_SIZE, .flags = SHMRING_RECORD_INTERNAL}, offset, block};
}

/* The consumers have these lines cached. Asking for them early keeps the wait out of the next put. */
static inline void prefetch_for_writing(char *at, size_t size)
{
    for (size_t done = 0; done < size && done < 4 * PREFETCH_DISTANCE; done += CACHE_LINE)
#if defined(__x86_64__)
        __asm__("prefetchw (%0)" : : "r"(at + done));
#else
        __builtin_prefetch(at + done, 1);
#endif
}

/* A few sentinels may pass a full pipe. A standard Pool sends one to a reader that has stopped reading, and hangs if
 * a worker's result has just taken the room. */
static bool admits_bytes(struct shmring_queue *queue, uint64_t put_bytes, size_t record_size)
{
    struct shmring_end *tail = &queue->header->tail;
    SET_RELAXED(tail->other_bytes, shmring_observe(&queue->header->head).bytes);
    if (put_bytes - RELAXED(tail->other_bytes) < queue->settings.max_bytes) {
        SET_RELAXED(tail->overdraft, 0);
        return true;
    }
    return record_size <= SENTINEL_SIZE && ADD_RELAXED(tail->overdraft, 1) < MOST_OVERDRAFT;
}

/* `*spare`, if there is one, is a block that already holds the records. It is cleared if it gets used. */
static inline int publish_locked(struct shmring_queue *queue, const struct shmring_buffer *records, uint64_t count,
                                 uint64_t *spare)
{
    struct shmring_end *tail = &queue->header->tail;
    struct shmring_cursor cursor = shmring_read_cursor(tail);
    uint64_t put = cursor.counter >> SHMRING_COUNT_SHIFT;
    uint64_t maxsize = queue->settings.maxsize, max_bytes = queue->settings.max_bytes;
    if (cursor.counter & SHMRING_CLOSED_BIT)
        return -ESHUTDOWN;
    if (maxsize && put + count > RELAXED(tail->other_count) + maxsize) {
        SET_RELAXED(tail->other_count, shmring_count(&queue->header->head));
        if (put + count > RELAXED(tail->other_count) + maxsize)
            return -EAGAIN;
    }
    if (max_bytes && cursor.bytes - RELAXED(tail->other_bytes) >= max_bytes &&
        !admits_bytes(queue, cursor.bytes, records->size))
        return -EAGAIN;
    char *start;
    int error = map_ring_block(queue, cursor.block, &start);
    if (error || (error = shmring_check_doorbell(queue)))
        return error;
    if (cursor.offset + records->size <= cursor.limit) {
        memcpy(start + cursor.offset, records->data, records->size);
        prefetch_for_writing(start + cursor.offset + records->size + PREFETCH_DISTANCE, records->size);
        cursor.offset += records->size;
    } else if (*spare != NO_BLOCK) {
        struct shmring_block *block = shmring_block(queue->segment, *spare);
        stamp(queue, block, put + 1);
        *(struct shmring_jump *)(start + cursor.offset) = jump_to(*spare, 0);
        KILL_POINT("jump_written");
        cursor.block = *spare;
        cursor.offset = records->size;
        cursor.limit = RELAXED(block->size) - JUMP_SIZE;
        *spare = NO_BLOCK;
    } else {
        return NEEDS_BLOCK;
    }
    KILL_POINT("record_written");
    cursor.bytes += records->size + stamp_blocks(queue, records, 0, put + 1);
    bool must_ring = shmring_prepare_to_ring(queue);
    shmring_commit(tail, cursor, (int64_t)count);
    if (must_ring)
        shmring_ring_locked(queue);
    return 0;
}

static inline int publish(struct shmring_queue *queue, const struct shmring_buffer *records, uint64_t count,
                          uint64_t *spare)
{
    if (!shmring_try_lock(queue, &queue->header->tail)) {
        int verdict = shmring_check_room(queue, count);
        return verdict ? verdict : -EBUSY;
    }
    int result = publish_locked(queue, records, count, spare);
    shmring_unlock(&queue->header->tail, result == 0);
    if (shmring_is_exact(queue) && queue->role == SHMRING_BOTH_ENDS)
        shmring_refresh_doorbell(queue, 0); /* if we were stopped, a consumer may have given up on our lock */
    return result;
}

static inline int append(struct shmring_queue *queue, const struct shmring_buffer *records, uint64_t count)
{
    uint64_t spare = NO_BLOCK;
    shmring_note_put();
    int result = publish(queue, records, count, &spare);
    if (result != NEEDS_BLOCK)
        return result;
    /* The block is claimed and filled outside the lock. A large batch gets one of just its size. */
    uint64_t size = records->size > RING_BLOCK_SIZE / 4 ? records->size + JUMP_SIZE : RING_BLOCK_SIZE;
    if ((result = shmring_claim_mapped(queue->segment, size, SHMRING_BLOCK_INTERNAL, &spare)) < 0)
        return result;
    memcpy(shmring_block_address(queue->segment, spare), records->data, records->size);
    result = publish(queue, records, count, &spare);
    if (spare != NO_BLOCK)
        shmring_free(queue->segment, spare);
    return result;
}

/* Relaxed: the COMMIT that follows shows the new owner to any sweeper that sees the record as taken. */
static void adopt(struct shmring_queue *queue, uint64_t id)
{
    SET_RELAXED(shmring_block(queue->segment, id)->owner, queue->segment->id);
    KILL_POINT("block_adopted");
}

/* The mappings that reading will need are made here, while the record is still queued. */
static inline int copy_record(struct shmring_queue *queue, const struct shmring_record *record, enum purpose purpose,
                              struct shmring_buffer *records, uint64_t *bytes)
{
    uint64_t size = record->size;
    for (uint32_t at = 0; at < record->blocks; at++) {
        uint64_t id = shmring_record_blocks(record)[at];
        int error = (purpose == TO_READ ? shmring_map_view : shmring_map_table)(queue->segment, id);
        if (error)
            return error;
        adopt(queue, id);
        size += RELAXED(shmring_block(queue->segment, id)->size);
    }
    char *copy = shmring_buffer_extend(records, record->size);
    if (!copy)
        return shmring_short_of(ENOMEM, "memory", record->size);
    memcpy(copy, record, record->size);
    *bytes += size;
    return 0;
}

/* It follows at most one jump, so that the lock is held briefly, and `*spent` is then the block left behind.
 * It returns 0 if it met a second jump before any message. */
static inline int64_t take_locked(struct shmring_queue *queue, struct shmring_buffer *records, uint64_t most,
                                  enum purpose purpose, uint64_t *spent)
{
    struct shmring_end *head = &queue->header->head;
    struct shmring_cursor cursor = shmring_read_cursor(head);
    uint64_t taken = cursor.counter >> SHMRING_COUNT_SHIFT, count = 0;
    if (cursor.counter & SHMRING_CLOSED_BIT && purpose != TO_DROP)
        return -ESHUTDOWN;
    if (purpose == TO_MAKE_WAY) {
        uint64_t depth = shmring_depth(queue);
        if (depth <= queue->settings.most_kept)
            return -EAGAIN;
        most = depth - queue->settings.most_kept < most ? depth - queue->settings.most_kept : most;
    }
    if (RELAXED(head->other_count) - taken < most) {
        uint64_t tail = shmring_counter(&queue->header->tail), put = tail >> SHMRING_COUNT_SHIFT;
        if (put == taken)
            return tail & SHMRING_CLOSED_BIT ? -ESHUTDOWN : -EAGAIN;
        SET_RELAXED(head->other_count, put);
        most = put - taken < most ? put - taken : most;
    }
    char *start;
    int error = map_ring_block(queue, cursor.block, &start);
    while (!error && count < most) {
        const struct shmring_record *record = (const void *)(start + cursor.offset);
        if (record->flags & SHMRING_RECORD_INTERNAL) {
            const struct shmring_jump *jump = (const void *)record;
            if (*spent != NO_BLOCK || (error = map_ring_block(queue, jump->block, &start)))
                break;
            adopt(queue, *spent = cursor.block);
            cursor.block = jump->block;
            cursor.offset = jump->offset;
        } else if (!(error = copy_record(queue, record, purpose, records, &cursor.bytes))) {
            cursor.offset += record->size;
            count++;
            if (record->flags & SHMRING_RECORD_FALLIBLE)
                break;
        }
    }
    if (queue->receipt && count) /* RECEIPT: whoever reads it sees all that we did with the message before */
        atomic_store_explicit(queue->receipt, taken + count, memory_order_release);
    if (purpose == TO_MAKE_WAY)
        cursor.dropped += count;
    if (count || *spent != NO_BLOCK)
        shmring_commit(head, cursor, (int64_t)count);
    return count ? (int64_t)count : error;
}

static inline int64_t take(struct shmring_queue *queue, struct shmring_buffer *records, uint64_t most,
                           enum purpose purpose)
{
    int64_t result = 0;
    while (!result) {
        if (!shmring_try_lock(queue, &queue->header->head)) {
            bool is_closed = shmring_is_closed(&queue->header->tail);
            return shmring_depth(queue) ? -EBUSY : is_closed ? -ESHUTDOWN : -EAGAIN;
        }
        uint64_t spent = NO_BLOCK;
        result = take_locked(queue, records, most, purpose, &spent);
        shmring_unlock(&queue->header->head, result > 0);
        if (spent != NO_BLOCK)
            shmring_free(queue->segment, spent);
    }
    if (result > 0 && shmring_is_blocked(queue))
        shmring_unblock(queue);
    return result;
}

static int64_t take_and_free(struct shmring_queue *queue, uint64_t most, enum purpose purpose)
{
    struct shmring_buffer records = {0};
    int64_t result = take(queue, &records, most, purpose);
    shmring_free_records(queue->segment, &records, 0);
    shmring_buffer_free(&records);
    return result;
}

/* If the lock is busy, its holder is doing the same. */
void shmring_drop_all(struct shmring_queue *queue)
{
    shmring_wait_for_lock(queue, &queue->header->head, 0);
    while (take_and_free(queue, RING_BLOCK_SIZE, TO_DROP) > 0)
        ;
}

/* Drops the messages that exceed most_kept. Returns false if the head is locked. */
__attribute__((noinline)) static bool make_way(struct shmring_queue *queue)
{
    int64_t excess = (int64_t)(shmring_depth(queue) - queue->settings.most_kept), dropped = 0;
    while (excess > 0 && (dropped = take_and_free(queue, (uint64_t)excess, TO_MAKE_WAY)) > 0)
        excess -= dropped;
    return dropped != -EBUSY;
}

/* The new message goes in before the oldest goes out, so that the queue is never seen empty in between, and the put
 * need not wait for a consumer. If one holds the head, the next call drops what is left. */
__attribute__((noinline)) static int put_and_make_way(struct shmring_queue *queue, const struct shmring_buffer *records,
                                                      uint64_t count)
{
    if (!make_way(queue) && !shmring_wait_for_lock(queue, &queue->header->head, 0) &&
        shmring_queued_bytes(queue) > MOST_OVERFLOW)
        return -EBUSY;
    int result = append(queue, records, count);
    if (!result)
        make_way(queue);
    return result;
}

int shmring_put(struct shmring_queue *queue, const struct shmring_buffer *records, uint64_t count)
{
    return queue->settings.most_kept ? put_and_make_way(queue, records, count) : append(queue, records, count);
}

int64_t shmring_take(struct shmring_queue *queue, struct shmring_buffer *records, uint64_t most)
{
    if (queue->settings.most_kept && !make_way(queue))
        return -EBUSY;
    int64_t result = take(queue, records, most, TO_READ);
    if (result == -ESHUTDOWN && shmring_is_closed(&queue->header->head))
        shmring_drop_all(queue); /* whoever closed it may have died first */
    return result;
}

int shmring_skip(struct shmring_queue *queue)
{
    int64_t result = take_and_free(queue, 1, TO_SKIP);
    return result < 0 ? (int)result : 0;
}

/* Block `id` holds the records. It becomes the head's block, and ends in a jump to where the head was. */
static int put_back_locked(struct shmring_queue *queue, const struct shmring_buffer *records, size_t offset,
                           uint64_t id)
{
    struct shmring_segment *segment = queue->segment;
    struct shmring_cursor cursor = shmring_read_cursor(&queue->header->head);
    struct shmring_jump jump = jump_to(cursor.block, cursor.offset);
    uint64_t taken = cursor.counter >> SHMRING_COUNT_SHIFT, size = records->size - offset, count = 0;
    if (cursor.counter & SHMRING_CLOSED_BIT)
        return -ESHUTDOWN;
    int error = shmring_map_table(segment, cursor.block);
    if (error || (error = shmring_file_write(segment->fd, shmring_block_offset(segment, id) + size, &jump, JUMP_SIZE)))
        return error;
    for (size_t at = offset; at < records->size; count++)
        at += ((const struct shmring_record *)(records->data + at))->size;
    stamp(queue, shmring_block(segment, cursor.block), (taken + 1) | STAMP_IS_FIRM);
    KILL_POINT("putting_back");
    cursor.bytes -= size + stamp_blocks(queue, records, offset, taken - count + 1);
    cursor.block = id;
    cursor.offset = 0;
    shmring_commit(&queue->header->head, cursor, -(int64_t)count);
    return 0;
}

int shmring_put_back(struct shmring_queue *queue, const struct shmring_buffer *records, size_t offset, int64_t deadline)
{
    struct shmring_end *head = &queue->header->head;
    uint64_t id;
    int result = shmring_claim_copy(queue->segment, records->data + offset, records->size - offset, JUMP_SIZE,
                                    SHMRING_BLOCK_INTERNAL, &id);
    if (result < 0)
        return result;
    bool is_locked = shmring_lock(queue, head, deadline);
    result = is_locked ? put_back_locked(queue, records, offset, id) : -EBUSY;
    if (is_locked)
        shmring_unlock(head, false);
    if (result) {
        shmring_free(queue->segment, id);
        return result;
    }
    shmring_announce_move(&queue->header->tail);
    shmring_refresh_doorbell(queue, deadline);
    return 0;
}

void shmring_interrupt(struct shmring_queue *queue)
{
    shmring_event_interrupt(&queue->header->tail.moved);
    shmring_event_interrupt(&queue->header->head.moved);
    shmring_event_interrupt(&queue->header->head.moved_for_all);
}

static int close_end(struct shmring_queue *queue, struct shmring_end *end)
{
    struct shmring_queue_header *header = queue->header;
    if (!shmring_try_lock(queue, end))
        return -EBUSY;
    if (end == &header->head && !shmring_is_closed(end))
        SET_RELAXED(header->dropped_at_close, shmring_depth(queue));
    bool must_ring = end == &header->tail && shmring_prepare_to_ring(queue);
    atomic_fetch_or_explicit(&end->counter, SHMRING_CLOSED_BIT, memory_order_release); /* COMMIT */
    KILL_POINT("end_closed");
    if (must_ring)
        shmring_ring_locked(queue);
    shmring_unlock(end, false);
    if (shmring_is_blocked(queue))
        shmring_unblock(queue);
    shmring_interrupt(queue);
    shmring_event_wake_all(&header->all_done);
    return 0;
}

int shmring_close_tail(struct shmring_queue *queue) { return close_end(queue, &queue->header->tail); }

int shmring_close_head(struct shmring_queue *queue)
{
    int error = close_end(queue, &queue->header->head);
    if (!error)
        shmring_drop_all(queue);
    return error;
}
