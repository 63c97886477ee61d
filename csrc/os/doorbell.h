/* A descriptor that only says "look again", for waiting in poll. It is a byte stream whose bytes mean nothing: it is
 * readable once it has been rung, and not writable once it has been blocked.
 *
 * Everyone can ring and silence a pipe or a FIFO. One end of a socket pair rings and blocks, and the other silences
 * and unblocks; in return, each end can tell when the other has gone. Nothing here waits but shmring_poll. */
#ifndef SHMRING_DOORBELL_H
#define SHMRING_DOORBELL_H

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct shmring_doorbell {
    int fd;
    bool is_socket;
};

/* Returns a descriptor for both ends of a new pipe. */
int shmring_doorbell_create(void);
int shmring_doorbell_create_pair(int fds[2]);
/* Closes it, and returns whether no process has it open any more. If in doubt, one has. A socket's peer must
 * have gone. */
bool shmring_doorbell_close_last(int *fd);

/* A FIFO beside the named files, for processes that cannot inherit a doorbell. Both return its descriptor.
 * A listener's keeps the FIFO from being removed. It makes the FIFO if it `is_new`. */
int shmring_doorbell_listen_named(uint64_t name, bool is_new);
int shmring_doorbell_open_named(uint64_t name);
/* Removes every FIFO of this user that has no listener. */
void shmring_doorbell_remove_unused(void);

/* Returns false if a socket's other end has gone. */
bool shmring_doorbell_ring(struct shmring_doorbell doorbell);
/* Blocking rings too, and silencing unblocks. */
void shmring_doorbell_silence(struct shmring_doorbell doorbell);
void shmring_doorbell_block(struct shmring_doorbell doorbell);
void shmring_doorbell_unblock(struct shmring_doorbell doorbell);

/* Waits for an event or a signal, and sets every `revents`. Returns 0 or an error. */
int shmring_poll(struct pollfd *watches, size_t count, int64_t nanoseconds);

#endif
