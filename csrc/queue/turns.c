#include "queue/turns.h"

#include "os/clock.h"
#include "os/kill_point.h"

#define FIRST_YIELD (100 * SHMRING_MILLISECOND)
#define MOST_RENEWALS 15
#define MOST_SLOTS ((UINT64_C(1) << 28) - 1)

/* A reservation packs the batch's number, its renewals and the slots that it needs. */
static uint64_t pack(const struct shmring_turn *turn, uint64_t count)
{
    return (uint64_t)turn->number << 32 | (uint64_t)turn->renewals << 28 | (count < MOST_SLOTS ? count : MOST_SLOTS);
}

static bool is_older(uint64_t reservation, const struct shmring_turn *turn)
{
    return reservation && (int32_t)((uint32_t)(reservation >> 32) - turn->number) < 0;
}

static void cancel(struct shmring_queue *queue, uint64_t reservation)
{
    if (SWAP_RELAXED(queue->header->reservation, reservation, 0)) {
        KILL_POINT("reservation_cancelled");
        shmring_wake_fence(); /* WAKE, the waker's half */
        shmring_event_wake_all(&queue->header->head.moved_for_all);
    }
}

static void reserve(struct shmring_queue *queue, struct shmring_turn *turn, uint64_t count)
{
    uint64_t current = RELAXED(queue->header->reservation);
    if ((current && current == turn->reservation) || is_older(current, turn))
        return;
    if (turn->reservation && turn->renewals < MOST_RENEWALS)
        turn->renewals++;
    turn->reservation = pack(turn, count);
    while (!is_older(current, turn) && !SWAP_RELAXED(queue->header->reservation, current, turn->reservation))
        ;
    KILL_POINT("room_reserved");
}

/* Returns when the put's patience with an older batch ends. */
static int64_t stand_back(struct shmring_turn *turn, uint64_t reservation, uint64_t room)
{
    /* A batch that has its room and does not come soon is dead or stopped. */
    bool has_room = room >= (reservation & MOST_SLOTS);
    if (turn->yields_to != reservation || turn->batch_had_room != has_room) {
        turn->yields_to = reservation;
        turn->batch_had_room = has_room;
        turn->yields_since = shmring_now();
    }
    return turn->yields_since + (FIRST_YIELD << (has_room ? 0 : reservation >> 28 & MOST_RENEWALS));
}

int64_t shmring_turn_update(struct shmring_queue *queue, struct shmring_turn *turn, uint64_t count, uint64_t room)
{
    struct shmring_queue_header *header = queue->header;
    if (!turn->has_number)
        turn->number = count > 1 ? ADD_RELAXED(header->next_turn, 1) : RELAXED(header->next_turn);
    turn->has_number = true;
    uint64_t current = RELAXED(header->reservation);
    int64_t until = room >= count && is_older(current, turn) ? stand_back(turn, current, room) : INT64_MAX;
    if (until != INT64_MAX && shmring_now() >= until) {
        cancel(queue, current);
        until = INT64_MAX;
    }
    if (count > 1)
        reserve(queue, turn, count);
    return until;
}

bool shmring_turn_must_yield(struct shmring_queue *queue, const struct shmring_turn *turn)
{
    return is_older(RELAXED(queue->header->reservation), turn);
}

void shmring_turn_end(struct shmring_queue *queue, struct shmring_turn *turn)
{
    if (turn->reservation)
        cancel(queue, turn->reservation);
    turn->reservation = 0;
}
