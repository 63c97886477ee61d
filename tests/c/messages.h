/* Numbered messages whose every byte can be checked, for the tests of the queue's core. */
#ifndef MESSAGES_H
#define MESSAGES_H

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "copy/copy.h"
#include "memory/block.h"
#include "memory/lease.h"
#include "memory/lifetime.h"
#include "memory/pool.h"
#include "memory/reclaim.h"
#include "queue/depth.h"
#include "queue/end.h"
#include "queue/queue.h"
#include "queue/ring.h"
#include "queue/tasks.h"
#include "queue/wait.h"

#define CHECK(condition)                                                                                               \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition), abort()))

static bool is_overlaid; /* as if holes could not be punched */

static inline struct shmring_queue *new_queue(uint64_t maxsize)
{
    struct shmring_queue *queue;
    CHECK(shmring_create(&queue, (struct shmring_settings){.maxsize = maxsize}, NULL) == 0);
    queue->segment->header->is_overlaid = is_overlaid; /* nothing lies in the arena yet */
    return queue;
}

static inline void fill(void *words, uint64_t size, uint64_t number)
{
    for (uint64_t at = 0; at < size / 8; at++)
        ((uint64_t *)words)[at] = number + at;
}

static inline void check_filled(const void *words, uint64_t size, uint64_t number)
{
    for (uint64_t at = 0; at < size / 8; at++)
        CHECK(((const uint64_t *)words)[at] == number + at);
}

/* Sizes are multiples of 8; a `block_size` of 0 means no block. */
static inline void add_message(struct shmring_queue *queue, struct shmring_buffer *records, uint64_t number,
                               uint32_t body_size, uint64_t block_size)
{
    uint32_t size = 8 + body_size + (block_size ? 8 : 0);
    struct shmring_record *record = (void *)shmring_buffer_extend(records, size);
    *record = (struct shmring_record){.size = size, .blocks = block_size != 0};
    fill(record + 1, body_size, number);
    if (block_size) {
        CHECK(shmring_claim_mapped(queue->segment, block_size, 0, shmring_record_blocks(record)) >= 0);
        fill(shmring_block_address(queue->segment, *shmring_record_blocks(record)), block_size, number);
    }
}

/* Returns the message's number. */
static inline uint64_t check_message(struct shmring_queue *queue, const struct shmring_record *record)
{
    uint64_t number = *(const uint64_t *)(record + 1);
    check_filled(record + 1, record->size - 8 - 8 * record->blocks, number);
    if (record->blocks) {
        uint64_t id = *shmring_record_blocks(record);
        CHECK(shmring_map_blocks(queue->segment, id) == 0);
        check_filled(shmring_block_address(queue->segment, id), RELAXED(shmring_block(queue->segment, id)->size),
                     number);
    }
    return number;
}

#define TIMEOUT 20 /* seconds */

static inline void wait_after(struct shmring_queue *queue, struct shmring_waiter *waiter, int status)
{
    CHECK(status == -EAGAIN || status == -EBUSY);
    do
        CHECK(shmring_may_wait(queue, waiter, status));
    while (!shmring_wait(queue, waiter));
}

static inline void put_records(struct shmring_queue *queue, struct shmring_buffer *records, uint64_t count)
{
    struct shmring_waiter waiter;
    shmring_waiter_init(&waiter, TIMEOUT, count);
    for (int status; (status = shmring_put(queue, records, count));)
        wait_after(queue, &waiter, status);
    if (waiter.has_waited)
        shmring_stop_waiting(queue, &waiter, false);
    shmring_buffer_free(records);
}

static inline void put_message(struct shmring_queue *queue, uint64_t number, uint32_t body_size, uint64_t block_size)
{
    struct shmring_buffer records = {0};
    add_message(queue, &records, number, body_size, block_size);
    put_records(queue, &records, 1);
}

/* Checks the next message and returns its number, or -ESHUTDOWN. */
static inline int64_t take_message(struct shmring_queue *queue, struct shmring_buffer *records)
{
    struct shmring_waiter waiter;
    shmring_waiter_init(&waiter, TIMEOUT, 0);
    size_t offset = records->size;
    int64_t status;
    while ((status = shmring_take(queue, records, 1)) < 0 && status != -ESHUTDOWN)
        wait_after(queue, &waiter, (int)status);
    return status == 1 ? (int64_t)check_message(queue, (const void *)(records->data + offset)) : status;
}

/* The same, and frees it. */
static inline int64_t get_message(struct shmring_queue *queue)
{
    struct shmring_buffer records = {0};
    int64_t number = take_message(queue, &records);
    shmring_free_records(queue->segment, &records, 0);
    shmring_buffer_free(&records);
    return number;
}

static inline void put_back(struct shmring_queue *queue, struct shmring_buffer *records)
{
    CHECK(shmring_put_back(queue, records, 0, shmring_now() + TIMEOUT * SHMRING_SECOND) == 0);
    shmring_buffer_free(records);
}

#endif
