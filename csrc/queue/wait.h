/* Waiting until a call in ring.h is worth repeating. A waiter holds nothing, so it may die or be
 * cancelled at any point. */
#ifndef SHMRING_WAIT_H
#define SHMRING_WAIT_H

#include "queue/queue.h"

enum shmring_goal { SHMRING_ROOM, SHMRING_MESSAGE, SHMRING_TAIL_LOCK, SHMRING_HEAD_LOCK, SHMRING_ALL_DONE };

/* Returns whether the goal was seen (for room: `count` slots). Gives up at the deadline, at a signal,
 * or within 100 ms. A dead holder's lock is opened on the way. */
bool shmring_wait(struct shmring_queue *queue, enum shmring_goal goal, uint64_t count, int64_t deadline);
/* For stats: one call has found the queue full or empty. */
void shmring_count_wait(struct shmring_queue *queue, enum shmring_goal goal);
/* Makes those who wait for room or a message look again. */
void shmring_interrupt(struct shmring_queue *queue);

#endif
