/* One process's handle on a queue. Failures are negative errno values.
 *
 * Threads may share a handle. The caller keeps opening, joining, detaching, leases, taking and forking
 * from running at once (the binding holds the GIL); the rest needs no such care. */
#ifndef SHMRING_QUEUE_H
#define SHMRING_QUEUE_H

#include <stdbool.h>

#include "queue/layout.h"

struct shmring_view;
struct shmring_lease;

/* This process's mappings of one chunk, each made when it is first needed.
 * MAPPED: the thread that installs one releases, the others acquire. */
struct shmring_mappings {
    _Atomic(char *) table;
    _Atomic(char *) blocks;    /* always shared: for ring pages and for copying in */
    struct shmring_view *view; /* for leases; a fork turns it private */
};

/* How waiting at one end has gone lately; hints. */
struct shmring_pace {
    _Atomic int64_t patience, last_wait, last_return;
};

struct shmring_queue {
    struct shmring_header *header;
    struct shmring_identity identity;
    int fd;          /* never holds a lock, so it sees everyone's, ours included; -1 once detached */
    int presence_fd; /* locks our id, and pins blocks inherited through a fork */
    int heir_fd;     /* during a fork: the child's presence_fd */
    uint32_t id;     /* 0 until this process has joined */
    uint64_t inode;
    struct shmring_lease *leases;
    uint64_t forked_leases;
    struct shmring_queue *previous, *next; /* every open handle, for fork */
    struct shmring_pace put_pace, get_pace;
    struct shmring_mappings mappings[SHMRING_CLASSES][SHMRING_CHUNKS];
};

struct shmring_stats {
    uint64_t depth, queued_bytes, leased_bytes, committed_bytes, pickled, oversize, put_waits, get_waits;
};

/* `name` may be NULL. Magic and format are filled in. */
int shmring_create(struct shmring_queue **queue, struct shmring_identity settings, const char *name);
/* Takes over `fd`, even when it fails: -EBADMSG if the file is no queue, -EPROTO if it has another
 * format, -ENODATA if it is truncated. */
int shmring_open(struct shmring_queue **queue, int fd);
/* Makes this process a participant, unless it is one. Needed again after a fork. */
int shmring_join(struct shmring_queue *queue);
bool shmring_is_alive(const struct shmring_queue *queue, uint32_t id);
/* Leaves, keeping only the counters readable. No lease may be open. */
void shmring_detach(struct shmring_queue *queue);
void shmring_close(struct shmring_queue *queue);
struct shmring_stats shmring_read_stats(struct shmring_queue *queue);
void shmring_count_slow_messages(struct shmring_queue *queue, uint64_t pickled, uint64_t oversize);

/* For pthread_atfork. */
void shmring_before_fork(void);
void shmring_after_fork_in_parent(void);
void shmring_after_fork_in_child(void);

#endif
