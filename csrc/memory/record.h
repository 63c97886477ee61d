/* One message as a codec makes it and a channel carries it. */
#ifndef SHMRING_RECORD_H
#define SHMRING_RECORD_H

#include <stdint.h>

enum shmring_record_flag {
    SHMRING_RECORD_INTERNAL = 1, /* it is the channel's own, and no message */
    SHMRING_RECORD_FALLIBLE = 2, /* decoding runs foreign code, so nothing is taken along behind it */
    SHMRING_RECORD_SPILLED = 4,  /* the body is in the first block */
    SHMRING_RECORD_OVERSIZE = 8,
    SHMRING_RECORD_REPEATS = 16, /* an object occurs more than once in it */
};

/* The body follows, padded to 8 bytes, and then the block ids. */
struct shmring_record {
    uint32_t size; /* of all three parts */
    uint32_t blocks : 27;
    uint32_t flags : 5;
};

_Static_assert(sizeof(struct shmring_record) == 8, "layout changed: bump the format version");

static inline uint64_t *shmring_record_blocks(const struct shmring_record *record)
{
    return (uint64_t *)((uintptr_t)record + record->size) - record->blocks;
}

#endif
