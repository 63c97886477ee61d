# What the extension uses of csrc/os, csrc/memory and csrc/copy.

from libc.stdint cimport int64_t, uint32_t, uint64_t

cdef extern from "os/clock.h" nogil:
    int64_t shmring_now()
    int64_t shmring_deadline_after(double seconds)

cdef extern from "os/failure.h" nogil:
    struct shmring_failure:
        const char *cause
        uint64_t bytes
    shmring_failure shmring_take_failure(int status)

cdef extern from "os/file.h" nogil:
    struct shmring_new_file:
        int fd
    int shmring_file_create(shmring_new_file *file, bint will_have_name)
    int shmring_file_allocate(int fd, uint64_t offset, uint64_t size)
    int shmring_file_open(const char *name)

cdef extern from "os/guarded_copy.h" nogil:
    int shmring_guarded_gather(char *to, const char **runs, size_t count, size_t size)

cdef extern from "os/mapping.h" nogil:
    int shmring_map(int fd, uint64_t offset, uint64_t size, char **address)
    uint64_t shmring_round_to_pages(uint64_t size)
    void shmring_unmap(void *address, uint64_t size)
    bint shmring_remap_private(int fd, uint64_t offset, uint64_t size, void *address)
    void shmring_prefault(void *address, uint64_t size)

cdef extern from "copy/copy.h" nogil:
    void shmring_prepare_for_writing(char *target, size_t size)
    void shmring_copy(char *to, const char *source, size_t size)

cdef extern from "memory/buffer.h" nogil:
    struct shmring_buffer:
        char *data
        size_t size
    char *shmring_buffer_extend(shmring_buffer *buffer, size_t more)
    void shmring_buffer_clear(shmring_buffer *buffer)
    void shmring_buffer_free(shmring_buffer *buffer)

cdef extern from "memory/record.h" nogil:
    enum:
        SHMRING_RECORD_FALLIBLE
        SHMRING_RECORD_SPILLED
        SHMRING_RECORD_OVERSIZE
        SHMRING_RECORD_REPEATS
    struct shmring_record:
        uint32_t size, blocks, flags
    uint64_t *shmring_record_blocks(const shmring_record *record)

cdef extern from "memory/segment.h" nogil:
    enum:
        SHMRING_BLOCK_INTERNAL
        SHMRING_BLOCK_ONE_OFF
        SHMRING_BLOCK_OPTIONAL
    struct shmring_segment:
        int fd
        uint32_t id
        bint is_named
    int shmring_join(shmring_segment *segment)

cdef extern from "memory/block.h" nogil:
    int shmring_map_blocks(shmring_segment *segment, uint64_t id)
    char *shmring_block_address(shmring_segment *segment, uint64_t id)
    void shmring_free(shmring_segment *segment, uint64_t id)
    void shmring_free_records(shmring_segment *segment, const shmring_buffer *records, size_t offset)

cdef extern from "memory/pool.h" nogil:
    int shmring_claim(shmring_segment *segment, uint64_t size, uint32_t flags, uint64_t *id)
    int shmring_claim_mapped(shmring_segment *segment, uint64_t size, uint32_t flags, uint64_t *id)
    int shmring_claim_copy(shmring_segment *segment, const void *data, uint64_t size, uint64_t spare,
                           uint32_t flags, uint64_t *id)

cdef extern from "memory/reclaim.h" nogil:
    bint shmring_trim_is_due(shmring_segment *segment)
    void shmring_trim(shmring_segment *segment)

cdef extern from "memory/lineage.h" nogil:
    struct Lineage "shmring_lineage":
        uint32_t generation
    Lineage shmring_lineage

cdef extern from "memory/lease.h" nogil:
    struct shmring_lease:
        char *data
        uint64_t id, size
    int shmring_lease_open(shmring_segment *segment, shmring_lease *lease, uint64_t id)
    void shmring_lease_close(shmring_segment *segment, shmring_lease *lease)
    bint shmring_lease_is_exclusive(shmring_segment *segment, const shmring_lease *lease)
    void shmring_lease_detach(shmring_segment *segment, shmring_lease *lease)

cdef extern from "memory/witness.h" nogil:
    int shmring_witness_open(shmring_segment **witness, const shmring_segment *segment)
    int64_t shmring_witness_peek(shmring_segment *witness, uint64_t id, void *data, size_t size)

cdef extern from "memory/lifetime.h" nogil:
    void shmring_segment_close(shmring_segment *segment)
    void shmring_before_fork()
    void shmring_after_fork_in_parent()
    void shmring_after_fork_in_child()
    const char *shmring_fork_failure()
