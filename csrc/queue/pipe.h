/* A pipe is two queues in one file, one for each direction, with a socket pair as their doorbell. The kernel counts
 * who holds each socket, and so tells when an end has gone. */
#ifndef SHMRING_PIPE_H
#define SHMRING_PIPE_H

#include "memory/buffer.h"
#include "queue/handle.h"

/* One end of a pipe. Both queues have the same socket. */
struct shmring_connection {
    struct shmring_queue inbox, outbox;
    struct shmring_connection *sibling; /* the other end, if it was made with this one: they share the segment */
    unsigned side;
    /* When the other end was last seen to be there, and how many closes there had been. Both are hints. */
    _Atomic int64_t checked_at;
    _Atomic uint64_t closes_seen;
};

int shmring_pipe_create(struct shmring_connection *ends[2]);
/* Takes over both descriptors, even when it fails. */
int shmring_connection_open(struct shmring_connection **connection, int fd, int socket, unsigned side);
/* Gives up the descriptors. Open leases stay valid. */
void shmring_connection_detach(struct shmring_connection *connection);
/* No lease that came through it may be open. */
void shmring_connection_close(struct shmring_connection *connection);

/* If the other end has gone, frees what was sent to it and returns true. */
bool shmring_drop_unreadable(struct shmring_connection *connection);
/* As shmring_put, of one record. Returns 1 if the record is queued, but the other end has gone without it. */
int shmring_send(struct shmring_connection *connection, const struct shmring_buffer *record);

#endif
