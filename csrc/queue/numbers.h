/* Messages by number, counting from 1, for a queue with one producer and no put-backs.
 *
 * A consumer may have a receipt: a shared word to which each take writes its message's number before it commits. So
 * the producer can tell which message a killed consumer had. */
#ifndef SHMRING_NUMBERS_H
#define SHMRING_NUMBERS_H

#include "queue/handle.h"

/* What has passed one end. */
struct shmring_totals {
    uint64_t count, bytes;
};
struct shmring_totals shmring_put_totals(struct shmring_queue *queue);
struct shmring_totals shmring_taken_totals(struct shmring_queue *queue);

/* The board is shared. Where no ordering is named, COMMIT, LOCK or a death orders its words. */
struct shmring_receipt {
    _Alignas(64) _Atomic uint64_t number;
    _Atomic bool is_ready; /* its consumer has begun to take messages */
};

#define SHMRING_MARKS 8192
struct shmring_board {
    _Atomic uint64_t withdrawn[SHMRING_MARKS]; /* a message's number, at that number modulo the size */
    struct shmring_receipt receipts[];
};

void shmring_use_receipt(struct shmring_queue *queue, struct shmring_receipt *receipt);
/* Clears a dead consumer's receipt. Returns the number of the last message that it took, or 0 if it took none, or if
 * another consumer has that message. */
uint64_t shmring_settle_receipt(struct shmring_queue *queue, struct shmring_board *board, size_t count, size_t dead);

/* Marks a message for its consumer to ignore. Returns false if it is too late. */
bool shmring_withdraw(struct shmring_queue *queue, struct shmring_board *board, uint64_t number);
/* For its consumer, which also clears the mark. */
bool shmring_is_withdrawn(struct shmring_board *board, uint64_t number);

#endif
