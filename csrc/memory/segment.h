/* One process's handle on a shared file, and the participants that use the file.
 *
 * Threads may share a handle. The caller keeps opening, joining, detaching, leases and forking from running
 * at once (the binding holds the GIL). Allocating, freeing and trimming need no such care. */
#ifndef SHMRING_SEGMENT_H
#define SHMRING_SEGMENT_H

#include "memory/layout.h"

struct shmring_segment;
struct shmring_view;

/* What the pool needs to know of the channel that uses it. */
struct shmring_channel {
    uint64_t magic, header_size;
    /* Whether the channel still needs a block. It must be exact once the block's owner is dead. */
    bool (*refers_to)(struct shmring_segment *segment, uint64_t id);
};

/* This process's mappings of one chunk, each made when it is first needed.
 * MAPPED: the thread that installs one releases, the others acquire. */
struct shmring_mappings {
    _Atomic(char *) table;
    _Atomic(char *) blocks;    /* always shared: for the channel's own data, and for copying in */
    struct shmring_view *view; /* for leases */
};

/* Where this process goes on with long searches in one class. All are hints. */
struct shmring_cursors {
    _Atomic uint64_t sweep, overlay, overlay_uses;
};

struct shmring_segment {
    struct shmring_segment_header *header;
    const struct shmring_channel *channel;
    int fd;      /* it holds no lock on an id or a pin, so it sees ours too; -1 once detached */
    uint32_t id; /* 0 until this process has joined */
    uint64_t inode;
    bool is_named;  /* it was made with a name, which may have gone since */
    void *presence; /* the anchor of the lock on our id */

    uint64_t leases, leased_bytes;
    void *pins, *child_pins;                /* anchors: see pins.h */
    uint64_t inherited_bytes, pinned_bytes; /* in inherited leases: now, and when `pins` was made */
    bool has_forked_leases, retains_lineage;

    struct shmring_segment *previous, *next; /* every open handle, for fork */
    struct shmring_cursors cursors[SHMRING_CLASSES];
    struct shmring_mappings mappings[SHMRING_CLASSES][SHMRING_CHUNKS];
};

/* Both take over `fd`, even when they fail, and need a handle that is all zeros. */
int shmring_segment_format(struct shmring_segment *segment, const struct shmring_channel *channel, int fd);
/* Returns -EBADMSG for a file of another kind, -EPROTO for another format, -ENODATA if it is truncated. */
int shmring_segment_map(struct shmring_segment *segment, const struct shmring_channel *channel, int fd);
uint64_t shmring_header_size(const struct shmring_segment *segment);

/* Makes this process a participant, unless it is one. It is needed again after a fork. */
int shmring_join(struct shmring_segment *segment);
bool shmring_is_alive(const struct shmring_segment *segment, uint32_t id);
/* Whether this process is the only participant. */
bool shmring_is_alone(const struct shmring_segment *segment);

#endif
