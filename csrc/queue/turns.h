/* Fairness to batches in a full queue, where single puts would take each slot as it comes free.
 *
 * The oldest waiting batch holds a reservation. Puts that began to wait after it leave the free slots alone.
 * A put that never had to wait ignores it. The consumer may be waiting for the very put that stands back, or
 * the batch may be dead, so a put stands back only for a while and then cancels the reservation. The batch
 * renews it for twice as long. */
#ifndef SHMRING_TURNS_H
#define SHMRING_TURNS_H

#include "queue/handle.h"

/* One call's place in line. It starts as all zeros. */
struct shmring_turn {
    uint32_t number;
    uint8_t renewals;
    bool has_number, batch_had_room;
    uint64_t reservation; /* the one that it made, or 0 */
    uint64_t yields_to;   /* the reservation that it has stood back for, since the time below */
    int64_t yields_since;
};

/* Call it before each wait for `count` slots, of which `room` are free. Returns when to call it again. */
int64_t shmring_turn_update(struct shmring_queue *queue, struct shmring_turn *turn, uint64_t count, uint64_t room);
/* Whether an older batch has a reservation. */
bool shmring_turn_must_yield(struct shmring_queue *queue, const struct shmring_turn *turn);
/* Gives up the reservation, if there is one, and keeps the place in line. */
void shmring_turn_end(struct shmring_queue *queue, struct shmring_turn *turn);

#endif
