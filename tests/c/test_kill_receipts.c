/* Faults while a consumer with a receipt takes messages. Afterwards each message is in exactly one state: answered by
 * the victim, named by its receipt, or left for another consumer, whenever the receipt is settled. */
#define _GNU_SOURCE
#include "queue/numbers.h"
#include "victim.h"

enum { MESSAGES = 4, BODY = 6000, BLOCK = 20000, CONSUMERS = 2 }; /* enough for a second ring block */

/* Before the receipt is settled, another consumer takes `rival_takes` messages. */
static bool try_with_victim(int rival_takes, int pass)
{
    size_t size = sizeof(struct shmring_board) + CONSUMERS * sizeof(struct shmring_receipt);
    struct shmring_board *board = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct shmring_queue *queue = new_queue(0);
    ledger->got = 0;
    for (uint64_t number = 1; number <= MESSAGES + 2; number++)
        put_message(queue, number, BODY, BLOCK);
    CHECK(shmring_withdraw(queue, board, 2));
    pid_t victim = fork_participant();
    if (!victim) {
        passes_left = pass;
        CHECK(shmring_join(queue->segment) == 0);
        shmring_use_receipt(queue, &board->receipts[0]);
        for (int64_t number = 1; number <= MESSAGES; ledger->got = number++)
            CHECK(get_message(queue) == number && shmring_is_withdrawn(board, (uint64_t)number) == (number == 2));
        _exit(0);
    }
    int status = wait_for(victim);
    if (WIFSTOPPED(status)) {
        kill(victim, SIGKILL);
        wait_for(victim);
    }
    int64_t first_left = (int64_t)shmring_taken_totals(queue).count + 1;
    CHECK(!shmring_withdraw(queue, board, (uint64_t)first_left - 1));
    shmring_use_receipt(queue, &board->receipts[1]);
    for (int64_t number = first_left; number < first_left + rival_takes; number++)
        CHECK(get_message(queue) == number);
    int64_t named = (int64_t)shmring_settle_receipt(queue, board, CONSUMERS, 0);
    if (first_left - 1 > ledger->got)
        CHECK(named == first_left - 1);
    else /* naming an answered message is harmless, since the first reply counts */
        CHECK(named <= ledger->got || named < first_left + rival_takes - 1);
    shmring_close(queue);
    munmap(board, size);
    return status != 0;
}

int main(int count, char **arguments) { return try_every_pass(count, arguments, 3, try_with_victim); }
