/* Copying into memory that another process will read. */
#ifndef SHMRING_COPY_H
#define SHMRING_COPY_H

#include <stddef.h>

/* Joins `count` pieces of `size` bytes each at `to`. Any streaming stores are fenced before it returns. */
void shmring_gather(char *to, const char *const *pieces, size_t count, size_t size);

static inline void shmring_copy(char *to, const char *from, size_t size) { shmring_gather(to, &from, 1, size); }

/* For memory that other code is about to fill with cached stores, and whose contents may be lost. If it is far, this
 * takes it out of its last reader's cache in bulk, which is cheaper than line by line. */
void shmring_prepare_for_writing(char *to, size_t size);

#endif
