#include "queue/pipe.h"

#include <errno.h>
#include <stdlib.h>

#include "memory/lifetime.h"
#include "os/clock.h"
#include "os/doorbell.h"
#include "os/file.h"
#include "queue/depth.h"
#include "queue/end.h"
#include "queue/queue.h"
#include "queue/readiness.h"
#include "queue/ring.h"

/* Several times what a socket holds, so that no program waits here that would not wait there. */
#define CAPACITY (UINT64_C(1) << 20)
/* Asking the kernel costs more than a whole send. This is less than it takes a parent to learn of a death. */
#define CHECK_INTERVAL (10 * SHMRING_MICROSECOND)

static const struct shmring_channel channel = {SHMRING_PIPE_MAGIC, SHMRING_HEADER_SIZE(2), shmring_ring_refers_to};

static void bind(struct shmring_connection *connection, struct shmring_segment *segment, int socket, unsigned side)
{
    connection->side = side;
    shmring_bind(&connection->inbox, segment, side, socket, SHMRING_RECEIVER);
    shmring_bind(&connection->outbox, segment, !side, socket, SHMRING_SENDER);
}

static int create_segment(struct shmring_segment **segment)
{
    struct shmring_new_file file;
    int error = shmring_file_create(&file, false);
    return error ? error : shmring_segment_open(segment, &channel, file.fd, true);
}

/* A receiver cannot ring its own socket, so the doorbell shows every message from the start. */
static int initialize(struct shmring_connection *ends[2])
{
    for (unsigned side = 0; side < 2; side++) {
        struct shmring_queue *outbox = &ends[side]->outbox;
        int error = shmring_initialize(outbox, (struct shmring_settings){.max_bytes = CAPACITY});
        if (error)
            return error;
        ends[!side]->inbox.settings = outbox->settings;
        SET_RELAXED(outbox->header->readiness.state, SHMRING_ARMED); /* nobody else has the file yet */
    }
    return 0;
}

int shmring_pipe_create(struct shmring_connection *result[2])
{
    struct shmring_connection *ends[2] = {calloc(1, sizeof **ends), calloc(1, sizeof **ends)};
    struct shmring_segment *segment = NULL;
    int sockets[2] = {-1, -1};
    int error = ends[0] && ends[1] ? create_segment(&segment) : -ENOMEM;
    /* Joining needs a descriptor for a moment, so it comes before the sockets take theirs. */
    if (!error && !(error = shmring_join(segment)) && !(error = shmring_doorbell_create_pair(sockets))) {
        for (unsigned side = 0; side < 2; side++) {
            bind(ends[side], segment, sockets[side], side);
            ends[side]->sibling = ends[!side];
        }
        error = initialize(ends);
    }
    for (unsigned side = 0; side < 2; side++) {
        result[side] = error ? NULL : ends[side];
        if (error) {
            shmring_file_close(&sockets[side]);
            free(ends[side]);
        }
    }
    if (error && segment)
        shmring_segment_close(segment);
    return error;
}

int shmring_connection_open(struct shmring_connection **result, int fd, int socket, unsigned side)
{
    struct shmring_connection *connection = calloc(1, sizeof *connection);
    struct shmring_segment *segment;
    int error = connection ? shmring_segment_open(&segment, &channel, fd, false) : -ENOMEM;
    if (!connection)
        shmring_file_close(&fd);
    if (error) {
        shmring_file_close(&socket);
        free(connection);
        return error;
    }
    shmring_file_close_on_exec(socket);
    bind(*result = connection, segment, socket, side);
    return 0;
}

static bool is_open(struct shmring_connection *connection)
{
    return connection && RELAXED(connection->inbox.doorbell) >= 0;
}

static bool peer_has_gone(struct shmring_connection *connection)
{
    struct pollfd watch = {.fd = RELAXED(connection->outbox.doorbell)};
    shmring_poll(&watch, 1, 0);
    shmring_note_events(&connection->outbox, watch.revents);
    return watch.revents & POLLHUP;
}

bool shmring_drop_unreadable(struct shmring_connection *connection)
{
    if (!peer_has_gone(connection) || shmring_join(connection->outbox.segment))
        return false;
    shmring_drop_all(&connection->outbox);
    return true;
}

/* A kept array keeps the whole file, so messages that nobody can read are freed. */
void shmring_connection_detach(struct shmring_connection *connection)
{
    int socket = RELAXED(connection->inbox.doorbell);
    if (socket < 0)
        return;
    if (shmring_drop_unreadable(connection) && shmring_depth(&connection->inbox) &&
        shmring_doorbell_close_last(&socket))
        shmring_drop_all(&connection->inbox);
    SET_RELAXED(connection->inbox.doorbell, -1);
    SET_RELAXED(connection->outbox.doorbell, -1);
    shmring_file_close(&socket);
    KILL_POINT("socket_closed");
    /* CLOSES: a sender that reads the new count then asks the kernel, and finds this socket closed. */
    atomic_fetch_add_explicit(&connection->inbox.header->readiness.closes, 1, memory_order_release);
    if (!is_open(connection->sibling))
        shmring_segment_detach(connection->inbox.segment);
}

void shmring_connection_close(struct shmring_connection *connection)
{
    shmring_connection_detach(connection);
    if (connection->sibling)
        connection->sibling->sibling = NULL;
    else
        shmring_segment_close(connection->inbox.segment);
    free(connection);
}

static void check_peer(struct shmring_connection *connection)
{
    uint64_t closes =
        atomic_load_explicit(&connection->outbox.header->readiness.closes, memory_order_acquire); /* CLOSES */
    int64_t now = shmring_now();
    if (closes == RELAXED(connection->closes_seen) &&
        (uint64_t)(now - RELAXED(connection->checked_at)) < CHECK_INTERVAL)
        return;
    peer_has_gone(connection);
    SET_RELAXED(connection->closes_seen, closes);
    SET_RELAXED(connection->checked_at, now);
}

/* The check comes last, where it does not delay the message. An end that took anything newer than `before` was there
 * during this call, and so the send counts as made in time. */
int shmring_send(struct shmring_connection *connection, const struct shmring_buffer *record)
{
    struct shmring_queue_header *header = connection->outbox.header;
    uint64_t before = shmring_count(&header->tail);
    bool will_ring = RELAXED(header->readiness.state) == SHMRING_ARMED; /* ringing checks too; this is a hint */
    int status = shmring_put(&connection->outbox, record, 1);
    if (status)
        return status;
    if (!will_ring)
        check_peer(connection);
    return shmring_is_closed(&header->tail) && shmring_count(&header->head) <= before;
}
