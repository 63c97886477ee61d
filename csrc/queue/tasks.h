/* The count of finished messages, for task_done and join. */
#ifndef SHMRING_TASKS_H
#define SHMRING_TASKS_H

#include "queue/handle.h"

/* Counts a message as done. Returns false if none was unfinished. */
bool shmring_finish_one(struct shmring_queue *queue);
bool shmring_is_finished(struct shmring_queue *queue);

#endif
