/* Waiting for any of several queues and descriptors. It takes nothing from them. */
#ifndef SHMRING_SELECT_H
#define SHMRING_SELECT_H

#include "os/doorbell.h"
#include "queue/handle.h"

struct shmring_selection {
    size_t count;
    struct shmring_queue **queues; /* NULL where the watch is a descriptor of the caller's */
    struct pollfd *watches;        /* afterwards, `revents` is not 0 for those that are ready */
    bool has_slept;
};

/* Both return the number that are ready. */
int shmring_select_now(struct shmring_selection *selection);
/* After that, if none was: it gives up at the deadline, at a signal, or within a second. */
int shmring_select(struct shmring_selection *selection, int64_t deadline);

#endif
