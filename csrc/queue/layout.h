/* Everything that lives in shared memory. It is mapped at different addresses: no pointers in here.
 * All zeros is a valid start for each structure, so fresh pages need no set-up.
 *
 * Each ordering has a label; search for it to find both halves. */
#ifndef SHMRING_LAYOUT_H
#define SHMRING_LAYOUT_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#define SHMRING_MAGIC UINT64_C(0x31474e49524d4853)
#define SHMRING_FORMAT 1

#define SHMRING_SMALLEST_SHIFT 14 /* class c holds blocks of up to 16 KiB << c */
#define SHMRING_CLASSES 27
#define SHMRING_CHUNKS 24 /* per class; each has twice the blocks of the one before */

/* Participant ids. The first two are never locked, so they always count as dead. */
enum { SHMRING_FREE = 0, SHMRING_NOBODY = 1, SHMRING_FIRST_ID = 2 };

/* A futex word: bit 0 says that someone may be asleep, the rest counts wake-ups. */
typedef _Atomic uint32_t shmring_event;

/* Where an end's next record is. */
struct shmring_place {
    _Atomic uint64_t page;   /* block id */
    _Atomic uint64_t offset; /* a multiple of 8 */
    _Atomic uint64_t limit;  /* tail only: records end here, leaving room for a jump */
    _Atomic uint64_t bytes;  /* all that has passed this end, for stats */
};

enum { SHMRING_PLACE_BIT = 1, SHMRING_CLOSED_BIT = 2, SHMRING_COUNT_SHIFT = 2 };

/* The producers' end (tail) or the consumers' (head). A lock holder fills the spare place, then switches
 * to it with the one store to `counter`: wherever it dies, there is nothing to repair. */
struct shmring_end {
    /* The holder's id. LOCK: unlocking releases, locking acquires. */
    _Alignas(128) _Atomic uint32_t lock;
    shmring_event unlocked;
    /* The other end's count when last read, to spare its cache line. Ordered by LOCK. */
    _Atomic uint64_t other_count;
    struct shmring_place places[2];

    /* Messages that have passed, the closed bit, and which place is current. COMMIT: the holder's
     * release pairs with every other reader's acquire, so a count implies its records and stamps. */
    _Alignas(128) _Atomic uint64_t counter;

    _Alignas(128) shmring_event moved; /* the other end sleeps on this */
    _Atomic int32_t cpu;               /* where this end last waited or woke a sleeper; a hint */

    _Alignas(128) _Atomic uint64_t waits;
};

enum shmring_block_flag {
    SHMRING_BLOCK_PAGE = 1,    /* holds ring records */
    SHMRING_BLOCK_ONE_OFF = 2, /* its memory goes back to the system when it is freed */
    SHMRING_BLOCK_FORKED = 4,  /* a forked child may have pinned it */
    SHMRING_BLOCK_RETIRED = 8, /* a forked child holds it and could not pin it: never reused */
};

/* Only the owner writes the other fields. Anyone may read them, relaxed, to count or as a hint. */
struct shmring_block {
    /* OWNER: giving a block up releases, taking it acquires, so two owners' accesses never overlap. */
    _Alignas(64) _Atomic uint32_t owner;
    _Atomic uint32_t flags;
    _Atomic uint64_t message;   /* the count that includes the record naming it; 0 if there is none */
    _Atomic uint64_t size;      /* bytes in use */
    _Atomic uint64_t committed; /* bytes that are safe to touch */
    _Atomic int64_t needed_at;  /* when most of the committed bytes were last in use */
};

/* What is checked before a file is mapped. The first two fields never move. */
struct shmring_identity {
    uint64_t magic;
    uint64_t format;
    uint64_t maxsize; /* 0: no bound */
    uint64_t max_row_bytes;
    uint64_t copy_out;
};

struct shmring_header {
    struct shmring_identity identity;
    _Atomic uint64_t file_size; /* the file is at least this long, unless it was truncated */
    _Atomic uint64_t reserved;  /* file offsets handed out; a hole costs nothing */
    _Atomic uint64_t next_id;

    _Alignas(128) _Atomic int64_t tidy_at; /* 0: too little memory is held to bother */

    struct shmring_end tail, head;

    /* DONE: task_done releases, join acquires. */
    _Alignas(128) _Atomic uint64_t done;
    _Atomic uint64_t dropped; /* also counts as done, once the head is closed; ordered by its COMMIT */
    shmring_event all_done;

    _Alignas(128) _Atomic uint64_t pickled;
    _Atomic uint64_t oversize;

    /* File offsets. A chunk is a table (the blocks' descriptors, then a busy bit for each) and then the
     * blocks. CHUNK: the release that sets one follows the commit of its table; readers acquire. */
    _Alignas(128) _Atomic uint64_t chunks[SHMRING_CLASSES][SHMRING_CHUNKS];
};

enum shmring_record_flag {
    SHMRING_RECORD_JUMP = 1,     /* no message: its one block is the ring's next page */
    SHMRING_RECORD_FALLIBLE = 2, /* decoding runs foreign code, so nothing is taken along behind it */
    SHMRING_RECORD_SPILLED = 4,  /* the body is in the first block */
    SHMRING_RECORD_OVERSIZE = 8,
};

/* Followed by the body, padded to 8 bytes, and then the block ids. */
struct shmring_record {
    uint32_t size; /* all of it */
    uint32_t blocks : 28;
    uint32_t flags : 4;
};

_Static_assert(sizeof(struct shmring_record) == 8 && sizeof(struct shmring_block) == 64 &&
                   sizeof(struct shmring_end) == 512 && offsetof(struct shmring_header, tail) == 256 &&
                   sizeof(struct shmring_header) == 6784,
               "layout changed: bump the format version");

/* For fields that some labelled ordering protects, and for hints and counts that order nothing. */
#define RELAXED(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define SET_RELAXED(field, value) atomic_store_explicit(&(field), value, memory_order_relaxed)
#define ADD_RELAXED(field, value) atomic_fetch_add_explicit(&(field), value, memory_order_relaxed)

#endif
