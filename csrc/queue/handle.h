/* One process's handle on a queue. The rules of memory/segment.h apply, and taking records counts as using
 * leases. */
#ifndef SHMRING_HANDLE_H
#define SHMRING_HANDLE_H

#include "memory/segment.h"
#include "queue/layout.h"

/* How waiting at one end has gone lately. All are hints: see pace.h. */
struct shmring_pace {
    _Atomic int64_t first_poll_delay, spin_credit;
    _Atomic uint64_t last_bytes;
};

/* A pipe's queues have a socket as their doorbell, and each handle uses one end. */
enum shmring_role { SHMRING_BOTH_ENDS, SHMRING_SENDER, SHMRING_RECEIVER };

struct shmring_queue {
    struct shmring_queue_header *header;
    struct shmring_segment *segment;
    struct shmring_settings settings;
    uint64_t index; /* among the queues of its file */
    enum shmring_role role;
    /* A named queue's is -1 until this process listens. Relaxed: it is set under LOCK, or with no call running. */
    _Atomic int doorbell;
    uint64_t abandoned;        /* the messages that were freed when the last process closed the queue */
    _Atomic uint64_t *receipt; /* or NULL: see numbers.h */
    struct shmring_pace put_pace, get_pace;
};

#endif
