/* Faults while a doorbell changes, in each kind of channel. After each victim, the survivor checks that the doorbell
 * hides no message, and that it is exact again after one get. */
#define _GNU_SOURCE
#include "os/doorbell.h"
#include "queue/pipe.h"
#include "queue/readiness.h"
#include "victim.h"

enum { UNNAMED, NAMED, PIPE, DROPPING, KINDS };
enum { MAXSIZE = 2, BODY = 8, BLOCK = 600000 }; /* two such blocks fill a pipe too */

static struct shmring_queue *sender, *receiver;
static struct shmring_connection *ends[2];

static int64_t soon(void) { return shmring_now() + TIMEOUT * SHMRING_SECOND; }

static bool shows(struct shmring_queue *queue, short event)
{
    struct pollfd watch = {queue->doorbell, event, 0};
    CHECK(shmring_poll(&watch, 1, 0) == 0);
    return watch.revents & event;
}

static void put(void)
{
    put_message(sender, (uint64_t)ledger->put, BODY, BLOCK);
    ledger->put++;
}

static int64_t get(void)
{
    int64_t number = get_message(receiver);
    ledger->got = number + 1;
    CHECK(shmring_refresh_doorbell(receiver, soon()) == 0);
    return number;
}

static void fill_and_drain(int kind)
{
    CHECK(shmring_listen_exactly(receiver, soon()) == 0 && !shows(receiver, POLLIN));
    for (int count = 0; count < (kind == DROPPING ? 5 : MAXSIZE); count++) {
        put();
        CHECK(shows(receiver, POLLIN));
    }
    CHECK(kind == DROPPING || (shmring_listen_for_room(sender, soon()) == 0 && !shows(sender, POLLOUT)));
    CHECK(get() == ledger->put - 2 && shows(sender, POLLOUT) && shows(receiver, POLLIN));
    CHECK(get() == ledger->put - 1 && !shows(receiver, POLLIN));
}

static void create(int kind)
{
    *ledger = (struct ledger){0};
    if (kind == PIPE) {
        CHECK(shmring_pipe_create(ends) == 0);
        sender = &ends[0]->outbox;
        receiver = &ends[1]->inbox;
        return;
    }
    struct shmring_settings bounded = {.maxsize = MAXSIZE}, dropping = {.most_kept = MAXSIZE};
    CHECK(shmring_create(&sender, kind == DROPPING ? dropping : bounded, kind == NAMED ? name : NULL) == 0);
    receiver = sender;
}

static void close_all(int kind)
{
    if (kind == PIPE) {
        shmring_connection_close(ends[0]);
        shmring_connection_close(ends[1]);
    } else {
        shmring_close(sender);
    }
}

static void check_afterwards(int kind)
{
    /* A message whose put has returned is shown. A named queue's FIFO is opened only now. */
    uint64_t depth = shmring_depth(receiver);
    if (kind != NAMED && depth && shmring_count(&sender->header->tail) == (uint64_t)ledger->put)
        CHECK(shows(receiver, POLLIN));
    CHECK(shmring_listen(receiver, soon()) == 0 && (kind == PIPE || shows(receiver, POLLIN) == (depth > 0)));
    for (int64_t least = ledger->got; shmring_depth(receiver); least = ledger->got)
        CHECK(get() >= least);
    ledger->put = (int64_t)shmring_count(&sender->header->tail);
    fill_and_drain(kind);
    struct shmring_stats stats = shmring_read_stats(receiver);
    CHECK(stats.queued_bytes == 0 && stats.leased_bytes == 0);
    if (kind == PIPE) {
        shmring_connection_detach(ends[0]);
        CHECK(get_message(receiver) == -ESHUTDOWN);
    }
}

static bool try_with_victim(int kind, int pass)
{
    create(kind);
    pid_t victim = fork_participant();
    if (!victim) {
        passes_left = pass;
        CHECK(shmring_join(sender->segment) == 0);
        fill_and_drain(kind);
        close_all(kind);
        _exit(0);
    }
    int status = wait_for(victim);
    if (WIFSTOPPED(status)) {
        int result = shmring_refresh_doorbell(receiver, 0);
        CHECK(result == 0 || result == -EBUSY);
        kill(victim, SIGCONT);
        CHECK(wait_for(victim) == 0);
    } else {
        CHECK(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    }
    check_afterwards(kind);
    uint64_t fifo = sender->header->readiness.name;
    CHECK(kind != NAMED || shmring_unlink(sender, name) == 0);
    close_all(kind);
    CHECK(shmring_doorbell_open_named(fifo) == -ENOENT);
    return status != 0;
}

int main(int count, char **arguments) { return try_every_pass(count, arguments, KINDS, try_with_victim); }
