/* The queue's part of its shared file. The rules of memory/layout.h apply. */
#ifndef SHMRING_QUEUE_LAYOUT_H
#define SHMRING_QUEUE_LAYOUT_H

#include "memory/layout.h"
#include "memory/record.h"
#include "os/event.h"

#define SHMRING_QUEUE_MAGIC UINT64_C(0x31474e49524d4853)
#define SHMRING_PIPE_MAGIC UINT64_C(0x31455049504d4853)

/* Where an end's next record is. */
struct shmring_place {
    _Atomic uint64_t block;  /* the id of a ring block */
    _Atomic uint64_t offset; /* a multiple of 8 */
    union {
        _Atomic uint64_t limit;   /* of the tail: records end here, leaving room for a jump */
        _Atomic uint64_t dropped; /* of the head: the messages so far that made way for newer ones */
    };
    _Atomic uint64_t bytes; /* all that has passed this end */
};

enum { SHMRING_PLACE_BIT = 1, SHMRING_CLOSED_BIT = 2, SHMRING_COUNT_SHIFT = 2 };

/* The producers' end (tail) or the consumers' (head). A lock holder fills the spare place, then switches
 * to it with the one store to `counter`: wherever it dies, there is nothing to repair. */
struct shmring_end {
    /* The holder's id. LOCK: unlocking releases, locking acquires. */
    _Alignas(128) _Atomic uint32_t lock;
    struct shmring_event unlocked;
    /* The other end's count and bytes when last read, to spare its cache line. LOCK orders them. */
    _Atomic uint64_t other_count, other_bytes;
    _Atomic uint64_t overdraft; /* sentinels that have been let past max_bytes; LOCK orders it */
    struct shmring_place places[2];

    /* Messages that have passed, the closed bit, and which place is current. COMMIT: the holder's
     * release pairs with every other reader's acquire, so a count implies its records and stamps. */
    _Alignas(128) _Atomic uint64_t counter;

    /* The other end sleeps on these. A move wakes one sleeper of the first, and all of the second. */
    _Alignas(128) struct shmring_event moved;
    struct shmring_event moved_for_all;
    _Atomic int32_t cpu; /* where this end last waited or woke a sleeper; a hint */

    _Alignas(128) _Atomic uint64_t waits;
};

/* Of the first three, at most one is not 0. */
struct shmring_settings {
    uint64_t maxsize;   /* a put waits until its messages fit */
    uint64_t max_bytes; /* a put waits until fewer bytes are queued */
    uint64_t most_kept; /* the oldest messages are dropped */
    uint64_t max_row_bytes;
    uint64_t copy_out;
};

/* What the doorbell shows. A put rings it in the last two states. */
enum shmring_doorbell_state {
    SHMRING_UNWATCHED,
    SHMRING_RUNG,
    SHMRING_ARMED,    /* it is silent */
    SHMRING_CHANGING, /* either; whoever was changing it may have died */
};

/* See readiness.h. */
struct shmring_readiness {
    _Atomic uint32_t state;
    _Atomic bool is_exact, is_blocked;
    _Atomic uint64_t name;   /* of a named queue's FIFO, or 0 */
    _Atomic uint64_t closes; /* of a pipe's receiving end, in any process */
};

struct shmring_queue_header {
    struct shmring_settings settings;

    struct shmring_end tail, head;
    _Alignas(128) struct shmring_readiness readiness;

    /* See turns.h. Both are relaxed: they decide only who goes first. */
    _Alignas(128) _Atomic uint64_t reservation;
    _Atomic uint32_t next_turn;

    /* DONE: task_done releases, join acquires. */
    _Alignas(128) _Atomic uint64_t done;
    _Atomic uint64_t dropped_at_close; /* these count as done too, once the head is closed; its COMMIT orders this */
    struct shmring_event all_done;

    _Alignas(128) _Atomic uint64_t pickled;
    _Atomic uint64_t oversize, handed_over_bytes, copied_bytes;
};

/* The start of a file of queues. */
struct shmring_file_header {
    struct shmring_segment_header segment;
    struct shmring_queue_header queues[];
};
#define SHMRING_HEADER_SIZE(queues)                                                                                    \
    (sizeof(struct shmring_file_header) + (queues) * sizeof(struct shmring_queue_header))

/* The ring's own record: the next message lies elsewhere. */
struct shmring_jump {
    struct shmring_record record;
    uint64_t offset, block;
};

_Static_assert(sizeof(struct shmring_end) == 512 && sizeof(struct shmring_queue_header) == 1664,
               "layout changed: bump the format version");

#endif
