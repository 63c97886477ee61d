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

struct shmring_queue {
    struct shmring_queue_header *header;
    struct shmring_segment *segment;
    struct shmring_settings settings;
    struct shmring_pace put_pace, get_pace;
};

#endif
