#include "memory/witness.h"

#include <fcntl.h>

#include "memory/chunk.h"
#include "memory/lifetime.h"
#include "memory/reclaim.h"
#include "os/file.h"
#include "os/presence.h"

#define OPEN_MARK (UINT64_C(1) << 40) /* past every participant's byte, and before the pins */

/* If this fails, so does joining, which says why. */
void shmring_mark_open(int fd) { shmring_presence_mark(fd, (struct shmring_range){OPEN_MARK, 1}); }

int shmring_witness_open(struct shmring_segment **witness, const struct shmring_segment *segment)
{
    int fd = shmring_file_reopen(segment->fd, O_RDWR);
    int error = fd < 0 ? fd : shmring_segment_open(witness, segment->channel, fd, false);
    if (!error)
        (*witness)->is_named = segment->is_named;
    return error;
}

int64_t shmring_witness_peek(struct shmring_segment *witness, uint64_t id, void *data, size_t size)
{
    bool has_name = witness->is_named && shmring_file_status(witness->fd).has_name; /* gVisor says so of a memfd */
    if (!has_name && !shmring_presence_find(witness->fd, OPEN_MARK, 1))
        return 0;
    int error = shmring_join(witness);
    if (error || (error = shmring_map_table(witness, id)))
        return error;
    shmring_sweep_block(witness, id);
    if (RELAXED(shmring_block(witness, id)->owner) == SHMRING_FREE) /* relaxed: free is final for its message */
        return 0;
    return (int64_t)shmring_file_read(witness->fd, shmring_block_offset(witness, id), data, size);
}
