# What the extension uses of csrc/queue.

from libc.stdint cimport int64_t, uint64_t

from .c_memory cimport shmring_buffer, shmring_segment

cdef extern from "queue/queue.h" nogil:
    struct shmring_settings:
        uint64_t maxsize, max_bytes, most_kept, max_row_bytes, copy_out
    struct shmring_queue:
        shmring_settings settings
        shmring_segment *segment
        int doorbell
        uint64_t abandoned
    struct shmring_stats:
        uint64_t depth, queued_bytes, leased_bytes, committed_bytes, pickled, oversize, put_waits, get_waits
        uint64_t handed_over_bytes, copied_bytes, dropped
    int shmring_create(shmring_queue **queue, shmring_settings settings, const char *name)
    int shmring_open(shmring_queue **queue, int fd, int doorbell)
    int shmring_unlink(shmring_queue *queue, const char *name)
    void shmring_detach(shmring_queue *queue)
    void shmring_close(shmring_queue *queue)
    shmring_stats shmring_read_stats(shmring_queue *queue)
    void shmring_count_routes(shmring_queue *queue, uint64_t pickled, uint64_t oversize,
                              uint64_t handed_over_bytes, uint64_t copied_bytes)

cdef extern from "queue/depth.h" nogil:
    uint64_t shmring_depth(shmring_queue *queue)
    int shmring_check_room(shmring_queue *queue, uint64_t count)

cdef extern from "queue/ring.h" nogil:
    int shmring_put(shmring_queue *queue, const shmring_buffer *records, uint64_t count)
    int64_t shmring_take(shmring_queue *queue, shmring_buffer *records, uint64_t most)
    int shmring_skip(shmring_queue *queue)
    int shmring_put_back(shmring_queue *queue, const shmring_buffer *records, size_t offset, int64_t deadline)
    int shmring_close_tail(shmring_queue *queue)
    int shmring_close_head(shmring_queue *queue)
    void shmring_interrupt(shmring_queue *queue)

cdef extern from "queue/tasks.h" nogil:
    bint shmring_finish_one(shmring_queue *queue)
    bint shmring_is_finished(shmring_queue *queue)

cdef extern from "queue/wait.h" nogil:
    const int64_t SHMRING_LOCK_GRACE
    struct shmring_waiter:
        double timeout
        uint64_t slots
        bint has_no_grace, is_watching, has_waited
    void shmring_waiter_init(shmring_waiter *waiter, double timeout, uint64_t slots)
    bint shmring_may_wait(shmring_queue *queue, shmring_waiter *waiter, int status)
    bint shmring_wait(shmring_queue *queue, shmring_waiter *waiter)
    void shmring_stop_waiting(shmring_queue *queue, shmring_waiter *waiter, bint has_failed)
    bint shmring_head_is_open(shmring_queue *queue)
    void shmring_wait_until_finished(shmring_queue *queue)

cdef extern from "queue/readiness.h" nogil:
    bint shmring_is_readable(shmring_queue *queue)
    bint shmring_is_exact(shmring_queue *queue)
    int shmring_listen(shmring_queue *queue, int64_t deadline)
    int shmring_listen_exactly(shmring_queue *queue, int64_t deadline)
    int shmring_listen_for_room(shmring_queue *queue, int64_t deadline)
    int shmring_refresh_doorbell(shmring_queue *queue, int64_t deadline)

cdef extern from "queue/select.h" nogil:
    struct pollfd:
        int fd
        short revents
    struct shmring_selection:
        size_t count
        shmring_queue **queues
        pollfd *watches
        bint has_slept
    int shmring_select_now(shmring_selection *selection)
    int shmring_select(shmring_selection *selection, int64_t deadline)

cdef extern from "queue/pipe.h" nogil:
    struct shmring_connection:
        shmring_queue inbox, outbox
        unsigned side
    int shmring_pipe_create(shmring_connection **ends)
    int shmring_connection_open(shmring_connection **connection, int fd, int socket, unsigned side)
    void shmring_connection_detach(shmring_connection *connection)
    void shmring_connection_close(shmring_connection *connection)
    bint shmring_drop_unreadable(shmring_connection *connection)
    int shmring_send(shmring_connection *connection, const shmring_buffer *record)

cdef extern from "queue/numbers.h" nogil:
    struct shmring_totals:
        uint64_t count, bytes
    struct shmring_receipt:
        uint64_t number
        bint is_ready
    struct shmring_board:
        shmring_receipt *receipts
    shmring_totals shmring_put_totals(shmring_queue *queue)
    shmring_totals shmring_taken_totals(shmring_queue *queue)
    void shmring_use_receipt(shmring_queue *queue, shmring_receipt *receipt)
    uint64_t shmring_settle_receipt(shmring_queue *queue, shmring_board *board, size_t count, size_t dead)
    bint shmring_withdraw(shmring_queue *queue, shmring_board *board, uint64_t number)
    bint shmring_is_withdrawn(shmring_board *board, uint64_t number)
