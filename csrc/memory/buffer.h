/* A growable run of private bytes. All zeros is an empty one. */
#ifndef SHMRING_BUFFER_H
#define SHMRING_BUFFER_H

#include <stdlib.h>

struct shmring_buffer {
    char *data;
    size_t size, capacity;
};

/* Appends `more` unset bytes and returns them, or NULL. Earlier pointers into the buffer go stale. */
static inline char *shmring_buffer_extend(struct shmring_buffer *buffer, size_t more)
{
    size_t size = buffer->size + more;
    if (__builtin_expect(size >= buffer->capacity, 0)) {
        size_t capacity = size + size / 2 + 1024;
        char *data = realloc(buffer->data, capacity);
        if (!data)
            return NULL;
        buffer->data = data;
        buffer->capacity = capacity;
    }
    buffer->size = size;
    return buffer->data + size - more;
}

static inline void shmring_buffer_free(struct shmring_buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct shmring_buffer){0};
}

/* Empties it, keeping the memory unless an unusual message made it large. */
static inline void shmring_buffer_clear(struct shmring_buffer *buffer)
{
    if (buffer->capacity > (buffer->size < buffer->capacity / 4 ? 2 << 20 : 16 << 20))
        shmring_buffer_free(buffer);
    buffer->size = 0;
}

#endif
