/* The pool's part of a shared file. The file is mapped at different addresses, so it holds no pointers.
 * All zeros is a valid start for each structure, so fresh pages need no set-up. */
#ifndef SHMRING_MEMORY_LAYOUT_H
#define SHMRING_MEMORY_LAYOUT_H

#include "os/atomics.h"

#define SHMRING_FORMAT 2

#define SHMRING_SMALLEST_SHIFT 14 /* class c holds blocks of up to 16 KiB << c */
#define SHMRING_CLASSES 27
#define SHMRING_CHUNKS 24 /* per class; each has twice the blocks of the one before */

/* Participant ids. Nobody holds the first two, so they always count as dead. */
enum { SHMRING_FREE = 0, SHMRING_NOBODY = 1, SHMRING_FIRST_ID = 2 };

enum shmring_block_flag {
    SHMRING_BLOCK_INTERNAL = 1, /* it holds the channel's own data, and never counts as leased */
    SHMRING_BLOCK_ONE_OFF = 2,  /* its memory goes back to the system when it is freed */
    SHMRING_BLOCK_PINNABLE = 4, /* it may be pinned, so only a sweep can free it */
    SHMRING_BLOCK_OPTIONAL = 8, /* the claimer can do without, so it leaves half of a bounded file system free */
};

/* Only the owner writes the other fields. Anyone may read them, relaxed, to count or as a hint. */
struct shmring_block {
    /* OWNER: giving a block up releases, taking it acquires, so two owners' accesses never overlap. */
    _Alignas(64) _Atomic uint32_t owner;
    _Atomic uint32_t flags;
    _Atomic uint64_t stamp;     /* for the channel to tell whether it refers to the block; starts as 0 */
    _Atomic uint64_t size;      /* bytes in use */
    _Atomic uint64_t committed; /* bytes that are safe to touch */
    _Atomic int64_t needed_at;  /* when most of the committed bytes were last in use */
};

/* This is checked before a file is mapped. The first two fields never move. */
struct shmring_identity {
    uint64_t magic; /* the kind of channel */
    uint64_t format;
    _Atomic uint64_t file_size; /* the file is at least this long, unless it was truncated */
};

/* The file starts with this, and the channel's own header follows. */
struct shmring_segment_header {
    struct shmring_identity identity;
    uint64_t is_overlaid;      /* holes cannot be punched: see overlay.h */
    _Atomic uint64_t reserved; /* file offsets handed out; a hole costs nothing */
    _Atomic uint64_t next_id;

    _Alignas(128) _Atomic int64_t trim_at; /* 0 if too little memory is held to bother */
    /* Where an unfinished trim goes on, and the bytes that it has found in use. Both are hints. */
    _Alignas(128) _Atomic uint64_t trim_cursor;
    _Atomic uint64_t trim_total;

    /* File offsets. A chunk is a table (the blocks' descriptors, then a busy bit for each) and then the
     * blocks. CHUNK: the release that sets one follows the allocation of its table; readers acquire. */
    _Alignas(128) _Atomic uint64_t chunks[SHMRING_CLASSES][SHMRING_CHUNKS];
};

_Static_assert(sizeof(struct shmring_block) == 64 && sizeof(struct shmring_segment_header) == 5632,
               "layout changed: bump the format version");

#endif
