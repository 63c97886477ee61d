#include "os/failure.h"

#include <stddef.h>

static _Thread_local struct shmring_failure last;

int shmring_short_of(int error, const char *resource, uint64_t bytes)
{
    last = (struct shmring_failure){-error, resource, bytes};
    return -error;
}

int shmring_fail(int error, const char *cause) { return shmring_short_of(error, cause, 0); }

struct shmring_failure shmring_take_failure(int status)
{
    struct shmring_failure failure = last.status == status ? last : (struct shmring_failure){status, NULL, 0};
    last.status = 0;
    return failure;
}
