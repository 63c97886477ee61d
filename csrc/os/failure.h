/* Failures are negative errno values. This records what an errno cannot say, for the error message. */
#ifndef SHMRING_FAILURE_H
#define SHMRING_FAILURE_H

#include <stdint.h>

struct shmring_failure {
    int status;
    const char *cause; /* a sentence; or, if `bytes` is not 0, the resource that was short */
    uint64_t bytes;
};

/* Both return `-error`. */
int shmring_fail(int error, const char *cause);
int shmring_short_of(int error, const char *resource, uint64_t bytes);

/* Returns and clears this thread's last failure. Its cause is NULL unless it had this status. */
struct shmring_failure shmring_take_failure(int status);

#endif
