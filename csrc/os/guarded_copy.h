/* Copying from memory that another thread may unmap meanwhile. */
#ifndef SHMRING_GUARDED_COPY_H
#define SHMRING_GUARDED_COPY_H

#include <stddef.h>

/* Joins `count` runs of `size` bytes each at `to`. Returns -EFAULT where memcpy would crash. If the system
 * offers no such copy, it is memcpy. */
int shmring_guarded_gather(char *to, const char *const *runs, size_t count, size_t size);

#endif
