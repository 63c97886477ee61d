/* The state is relaxed: LOCK orders it, except where a WAKE fence is named. */
#include "queue/readiness.h"

#include <errno.h>

#include "os/doorbell.h"
#include "os/file.h"
#include "queue/depth.h"
#include "queue/end.h"

/* A consumer does not wait long for a stopped producer: sleepers wake by themselves, and the next get tries again. */
#define UNBLOCK_PATIENCE SHMRING_MILLISECOND

bool shmring_is_readable(struct shmring_queue *queue)
{
    return shmring_depth(queue) || shmring_is_closed(&queue->header->tail);
}

static void forget_named_doorbell(struct shmring_readiness *readiness)
{
    SET_RELAXED(readiness->state, SHMRING_UNWATCHED);
    SET_RELAXED(readiness->is_exact, false);
    SET_RELAXED(readiness->is_blocked, false);
    SET_RELAXED(readiness->name, 0);
}

/* Only a listener keeps a named queue's FIFO open, so that the kernel can tell when the last one has gone. */
static bool operate(struct shmring_queue *queue, void (*operation)(struct shmring_doorbell))
{
    struct shmring_readiness *readiness = &queue->header->readiness;
    int own = RELAXED(queue->doorbell), fd = own < 0 ? shmring_doorbell_open_named(RELAXED(readiness->name)) : own;
    if (fd == -ENOENT)
        forget_named_doorbell(readiness);
    if (fd < 0)
        return false;
    operation((struct shmring_doorbell){fd, queue->role != SHMRING_BOTH_ENDS});
    KILL_POINT("doorbell_changed");
    if (own < 0)
        shmring_file_close(&fd);
    return true;
}

int shmring_check_named_doorbell(struct shmring_queue *queue)
{
    int fd = shmring_doorbell_open_named(RELAXED(queue->header->readiness.name));
    int error = fd < 0 && fd != -ENOENT ? fd : 0;
    shmring_file_close(&fd);
    return error;
}

static void ring(struct shmring_doorbell doorbell) { shmring_doorbell_ring(doorbell); }

void shmring_ring_locked(struct shmring_queue *queue)
{
    SET_RELAXED(queue->header->tail.cpu, shmring_current_cpu());
    if (queue->role == SHMRING_SENDER &&
        !shmring_doorbell_ring((struct shmring_doorbell){RELAXED(queue->doorbell), true}))
        shmring_note_events(queue, POLLHUP);
    KILL_POINT("rung");
    if (queue->role == SHMRING_SENDER || (queue->role == SHMRING_BOTH_ENDS && operate(queue, ring)))
        SET_RELAXED(queue->header->readiness.state, SHMRING_RUNG);
}

static void refresh_locked(struct shmring_queue *queue)
{
    struct shmring_readiness *readiness = &queue->header->readiness;
    uint32_t state = RELAXED(readiness->state);
    SET_RELAXED(readiness->state, SHMRING_CHANGING);
    KILL_POINT("refreshing");
    shmring_wake_fence(); /* WAKE, the sleeper's half: a put-back does not hold this lock */
    if (!shmring_is_readable(queue)) {
        if (operate(queue, shmring_doorbell_silence))
            SET_RELAXED(readiness->state, SHMRING_ARMED);
    } else if (state == SHMRING_RUNG) {
        SET_RELAXED(readiness->state, state);
    } else if (queue->role != SHMRING_RECEIVER) {
        shmring_ring_locked(queue);
    }
}

/* A producer leaves the armed state before it commits, so this misses no ring that is still to come. */
static bool is_up_to_date(struct shmring_queue *queue)
{
    uint32_t right = shmring_is_readable(queue) ? SHMRING_RUNG : SHMRING_ARMED;
    return RELAXED(queue->header->readiness.state) == right;
}

int shmring_refresh_doorbell(struct shmring_queue *queue, int64_t deadline)
{
    if (RELAXED(queue->header->readiness.state) == SHMRING_UNWATCHED || is_up_to_date(queue))
        return 0;
    if (!shmring_lock(queue, &queue->header->tail, deadline))
        return -EBUSY;
    refresh_locked(queue);
    shmring_unlock(&queue->header->tail, false);
    return 0;
}

/* A new FIFO has no lock for a moment, so it may be removed at once. */
static int open_locked(struct shmring_queue *queue)
{
    struct shmring_readiness *readiness = &queue->header->readiness;
    if (RELAXED(queue->doorbell) >= 0)
        return 0;
    int fd = shmring_doorbell_listen_named(RELAXED(readiness->name), false);
    while (fd == -ENOENT) {
        SET_RELAXED(readiness->name, queue->segment->inode << 40 ^ (uint64_t)shmring_now());
        fd = shmring_doorbell_listen_named(RELAXED(readiness->name), true);
    }
    KILL_POINT("doorbell_opened");
    if (fd < 0)
        return fd;
    SET_RELAXED(queue->doorbell, fd);
    SET_RELAXED(readiness->state, SHMRING_CHANGING); /* a FIFO that nobody had open has lost its bytes */
    return 0;
}

static int listen(struct shmring_queue *queue, bool is_exact, int64_t deadline)
{
    if (RELAXED(queue->doorbell) >= 0 && (!is_exact || shmring_is_exact(queue)) && is_up_to_date(queue))
        return 0;
    if (!shmring_lock(queue, &queue->header->tail, deadline))
        return -EBUSY;
    int error = open_locked(queue);
    if (!error && is_exact)
        SET_RELAXED(queue->header->readiness.is_exact, true);
    if (!error)
        refresh_locked(queue);
    shmring_unlock(&queue->header->tail, false);
    return error;
}

int shmring_listen(struct shmring_queue *queue, int64_t deadline) { return listen(queue, false, deadline); }

int shmring_listen_exactly(struct shmring_queue *queue, int64_t deadline) { return listen(queue, true, deadline); }

static int block_locked(struct shmring_queue *queue)
{
    struct shmring_readiness *readiness = &queue->header->readiness;
    SET_RELAXED(readiness->is_blocked, true);
    KILL_POINT("blocking");
    shmring_wake_fence(); /* WAKE, the sleeper's half */
    if (shmring_check_room(queue, 1) != -EAGAIN)
        return 1;
    SET_RELAXED(readiness->state, SHMRING_CHANGING);
    operate(queue, shmring_doorbell_block);
    SET_RELAXED(readiness->state, SHMRING_RUNG);
    return 0;
}

int shmring_listen_for_room(struct shmring_queue *queue, int64_t deadline)
{
    if (!shmring_lock(queue, &queue->header->tail, deadline))
        return -EBUSY;
    int result = open_locked(queue);
    if (!result)
        result = block_locked(queue);
    shmring_unlock(&queue->header->tail, false);
    return result ? result : shmring_check_room(queue, 1) != -EAGAIN; /* a consumer may have given up on our lock */
}

void shmring_unblock(struct shmring_queue *queue)
{
    if (!shmring_lock(queue, &queue->header->tail, shmring_now() + UNBLOCK_PATIENCE))
        return;
    if (operate(queue, shmring_doorbell_unblock))
        SET_RELAXED(queue->header->readiness.is_blocked, false);
    shmring_unlock(&queue->header->tail, false);
}

/* It needs no lock: either there is no producer left, or one that undoes this will find out for itself. */
void shmring_note_events(struct shmring_queue *queue, short events)
{
    if (queue->role != SHMRING_BOTH_ENDS && events & POLLHUP)
        atomic_fetch_or_explicit(&queue->header->tail.counter, SHMRING_CLOSED_BIT, memory_order_release); /* COMMIT */
}
