#include "queue/numbers.h"

#include "queue/end.h"
#include "queue/wait.h"

static struct shmring_totals totals_of(struct shmring_end *end)
{
    struct shmring_observation seen = shmring_observe(end);
    return (struct shmring_totals){seen.count, seen.bytes};
}

struct shmring_totals shmring_put_totals(struct shmring_queue *queue) { return totals_of(&queue->header->tail); }

struct shmring_totals shmring_taken_totals(struct shmring_queue *queue) { return totals_of(&queue->header->head); }

void shmring_use_receipt(struct shmring_queue *queue, struct shmring_receipt *receipt)
{
    queue->receipt = &receipt->number;
    SET_RELAXED(receipt->is_ready, true);
}

/* The dead consumer may not have committed. Then the message is still queued, or is on another's receipt, or that
 * other has finished with it. */
uint64_t shmring_settle_receipt(struct shmring_queue *queue, struct shmring_board *board, size_t count, size_t dead)
{
    uint64_t number = RELAXED(board->receipts[dead].number);
    SET_RELAXED(board->receipts[dead].number, 0);
    SET_RELAXED(board->receipts[dead].is_ready, false);
    if (shmring_count(&queue->header->head) < number)
        return 0;
    for (size_t other = 0; other < count; other++)
        if (atomic_load_explicit(&board->receipts[other].number, memory_order_acquire) == number) /* RECEIPT */
            return 0;
    shmring_is_withdrawn(board, number);
    return number;
}

bool shmring_withdraw(struct shmring_queue *queue, struct shmring_board *board, uint64_t number)
{
    struct shmring_end *head = &queue->header->head;
    _Atomic uint64_t *mark = &board->withdrawn[number % SHMRING_MARKS];
    if (!shmring_lock(queue, head, shmring_now() + SHMRING_LOCK_GRACE))
        return false;
    bool is_in_time = shmring_count(head) < number && !RELAXED(*mark);
    if (is_in_time)
        SET_RELAXED(*mark, number);
    shmring_unlock(head, false);
    return is_in_time;
}

bool shmring_is_withdrawn(struct shmring_board *board, uint64_t number)
{
    return RELAXED(board->withdrawn[number % SHMRING_MARKS]) == number &&
           SWAP_RELAXED(board->withdrawn[number % SHMRING_MARKS], number, 0);
}
