/* Faults in the ring and the pool. After each victim, the survivor checks the queue. */
#define _GNU_SOURCE
#include "os/file.h"
#include "os/mapping.h"
#include "victim.h"

enum { MESSAGES = 14, BODY = 16000, BLOCK = 300000 }; /* enough for a second ring block and a second chunk */

static struct shmring_queue *doomed; /* the victim shuts it down */

/* So that the victim has something to recover from. */
static void leave_a_corpse(struct shmring_queue *queue)
{
    pid_t child = fork_participant();
    if (!child) {
        uint64_t id;
        CHECK(shmring_join(queue->segment) == 0 && shmring_claim(queue->segment, BLOCK, 0, &id) >= 0);
        queue->header->tail.lock = queue->header->head.lock = queue->segment->id;
        _exit(0);
    }
    CHECK(wait_for(child) == 0);
}

static void hold_a_block_across_a_fork(struct shmring_queue *queue)
{
    uint64_t id;
    struct shmring_lease lease;
    CHECK(shmring_claim(queue->segment, BLOCK, 0, &id) >= 0 && shmring_lease_open(queue->segment, &lease, id) == 0);
    fill(lease.data, BLOCK, 5);
    shmring_before_fork();
    shmring_after_fork_in_parent();
    check_filled(lease.data, BLOCK, 5);
    shmring_lease_close(queue->segment, &lease);
}

/* Closes the queue while it holds a block. */
static void keep_a_block_after_detaching(struct shmring_queue *queue)
{
    uint64_t id;
    struct shmring_lease lease;
    CHECK(shmring_claim(queue->segment, BLOCK, 0, &id) >= 0 && shmring_lease_open(queue->segment, &lease, id) == 0);
    fill(lease.data, BLOCK, 6);
    shmring_segment_detach(queue->segment);
    CHECK(queue->segment->fd < 0);
    check_filled(lease.data, BLOCK, 6);
    shmring_lease_close(queue->segment, &lease);
}

static void wait_in_vain(struct shmring_queue *queue, uint64_t slots)
{
    struct shmring_waiter waiter;
    shmring_waiter_init(&waiter, 0.002, slots);
    while (shmring_may_wait(queue, &waiter, -EAGAIN))
        CHECK(!shmring_wait(queue, &waiter));
    shmring_stop_waiting(queue, &waiter, true);
}

static void live_as_victim(struct shmring_queue *queue)
{
    struct shmring_queue *named;
    CHECK(shmring_join(queue->segment) == 0);
    CHECK(shmring_join(doomed->segment) == 0);
    wait_in_vain(queue, 0);
    wait_in_vain(doomed, 2);
    shmring_event_enter(&queue->header->tail.moved);
    for (; ledger->put < MESSAGES; ledger->put++)
        put_message(queue, (uint64_t)ledger->put, BODY, ledger->put % 3 ? 0 : BLOCK);
    for (; ledger->got < MESSAGES - 2; ledger->got++) {
        struct shmring_buffer records = {0};
        if (ledger->got % 4 == 0) {
            CHECK(take_message(queue, &records) == ledger->got);
            put_back(queue, &records);
        }
        CHECK(get_message(queue) == ledger->got);
    }
    hold_a_block_across_a_fork(queue);
    shmring_trim(queue->segment);
    shmring_release_spare_memory(queue->segment);
    CHECK(shmring_create(&named, (struct shmring_settings){0}, name) == 0);
    CHECK(shmring_file_unlink(name, named->segment->inode) == 0);
    CHECK(shmring_close_tail(doomed) == 0 && shmring_close_head(doomed) == 0);
    keep_a_block_after_detaching(queue);
}

/* Tries all the ways of taking things from the dead. */
static void check_while_stopped(struct shmring_queue *queue, uint32_t corpse)
{
    struct shmring_queue_header *header = queue->header;
    uint32_t tail = header->tail.lock, head = header->head.lock;
    shmring_wait_for_lock(queue, &header->tail, 0);
    shmring_wait_for_lock(queue, &header->head, 0);
    CHECK(header->tail.lock == (tail == corpse ? 0 : tail) && header->head.lock == (head == corpse ? 0 : head));
    shmring_release_spare_memory(queue->segment);
    for (int turn = 0; turn < 8; turn++) { /* scribbles on whatever that freed */
        uint64_t id, size = turn % 2 ? BLOCK : 128 << 10;
        CHECK(shmring_claim_mapped(queue->segment, size, 0, &id) >= 0);
        memset(shmring_block_address(queue->segment, id), 0xff, size);
        shmring_free(queue->segment, id);
    }
}

/* Only a call in progress is in doubt: its put may have happened, and so may its get. */
static void check_afterwards(struct shmring_queue *queue)
{
    shmring_release_spare_memory(queue->segment);
    put_message(queue, 1000, BODY, BLOCK);
    int64_t expected = ledger->got, number = get_message(queue);
    if (number != expected && ledger->put == MESSAGES && expected < MESSAGES - 2)
        expected++;
    for (; number != 1000; number = get_message(queue))
        CHECK(number == expected++);
    CHECK(expected == ledger->put || expected == ledger->put + 1);
    CHECK(shmring_depth(queue) == 0 && shmring_read_stats(queue).leased_bytes == 0 &&
          shmring_read_stats(queue).queued_bytes == 0);
    shmring_release_spare_memory(queue->segment);
    CHECK(is_overlaid || shmring_read_stats(queue).committed_bytes < 128 * 1024 + 12 * shmring_round_to_pages(1));
    CHECK(shmring_file_open(name) == -ENOENT);
}

/* Either its message is still there, or it counts as done and its memory comes back. */
static void check_doomed_queue(void)
{
    bool dropped = shmring_is_finished(doomed);
    shmring_wait_for_lock(doomed, &doomed->header->head, 0);
    CHECK(get_message(doomed) == (dropped ? -ESHUTDOWN : 7));
    CHECK(shmring_read_stats(doomed).queued_bytes == 0 && shmring_read_stats(doomed).leased_bytes == 0);
    shmring_close(doomed);
}

static bool try_with_victim(int mode, int pass)
{
    is_overlaid = mode;
    struct shmring_queue *queue = new_queue(0);
    *ledger = (struct ledger){0};
    put_message(doomed = new_queue(2), 7, BODY, BLOCK);
    leave_a_corpse(queue);
    uint32_t corpse = queue->header->tail.lock;
    pid_t victim = fork_participant();
    if (!victim) {
        passes_left = pass;
        live_as_victim(queue);
        _exit(0);
    }
    int status = wait_for(victim);
    if (WIFSTOPPED(status)) {
        check_while_stopped(queue, corpse);
        kill(victim, SIGCONT);
        CHECK(wait_for(victim) == 0);
    } else {
        CHECK(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    }
    check_afterwards(queue);
    check_doomed_queue();
    shmring_close(queue);
    return status != 0;
}

int main(int count, char **arguments) { return try_every_pass(count, arguments, 2, try_with_victim); }
