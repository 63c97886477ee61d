/* Numbered messages whose every byte can be checked, for the tests of the queue's core. */
#ifndef MESSAGES_H
#define MESSAGES_H

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "copy/copy.h"
#include "memory/pool.h"
#include "memory/reclaim.h"
#include "queue/ring.h"
#include "queue/wait.h"

#define CHECK(condition)                                                                                               \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition), abort()))

static inline struct shmring_queue *new_queue(uint64_t maxsize)
{
    struct shmring_queue *queue;
    CHECK(shmring_create(&queue, (struct shmring_identity){.maxsize = maxsize}, NULL) == 0);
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
        CHECK(shmring_claim_mapped(queue, block_size, 0, shmring_record_blocks(record)) >= 0);
        fill(shmring_block_address(queue, *shmring_record_blocks(record)), block_size, number);
    }
}

/* Returns the message's number. */
static inline uint64_t check_message(struct shmring_queue *queue, const struct shmring_record *record)
{
    uint64_t number = *(const uint64_t *)(record + 1);
    check_filled(record + 1, record->size - 8 - 8 * record->blocks, number);
    if (record->blocks) {
        uint64_t id = *shmring_record_blocks(record);
        CHECK(shmring_map_blocks(queue, id) == 0);
        check_filled(shmring_block_address(queue, id), RELAXED(shmring_block(queue, id)->size), number);
    }
    return number;
}

static inline int64_t in_seconds(int64_t seconds) { return shmring_now() + seconds * 1000 * SHMRING_MILLISECOND; }

static inline void put_message(struct shmring_queue *queue, uint64_t number, uint32_t body_size, uint64_t block_size)
{
    struct shmring_buffer records = {0};
    add_message(queue, &records, number, body_size, block_size);
    int64_t deadline = in_seconds(20);
    for (int status; (status = shmring_put(queue, &records, 1));) {
        CHECK((status == -EAGAIN || status == -EBUSY) && shmring_now() < deadline);
        shmring_wait(queue, status == -EAGAIN ? SHMRING_ROOM : SHMRING_TAIL_LOCK, 1, deadline);
    }
    shmring_buffer_free(&records);
}

/* Checks and frees the next message and returns its number, or -ESHUTDOWN. */
static inline int64_t get_message(struct shmring_queue *queue)
{
    struct shmring_buffer records = {0};
    int64_t deadline = in_seconds(20), status;
    while ((status = shmring_take(queue, &records, 1)) == -EAGAIN || status == -EBUSY) {
        CHECK(shmring_now() < deadline);
        shmring_wait(queue, status == -EAGAIN ? SHMRING_MESSAGE : SHMRING_HEAD_LOCK, 1, deadline);
    }
    if (status == 1)
        status = (int64_t)check_message(queue, (const void *)records.data);
    shmring_abandon(queue, &records, 0);
    shmring_buffer_free(&records);
    return status;
}

#endif
