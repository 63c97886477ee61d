# Bytes in a file of their own that nobody writes again, so that any number of processes can map them
# copy-on-write. The kernel frees the file with its last mapping.
# Needs: binding/errors


def freeze(cnp.ndarray array not None):
    """Returns the descriptor of a new file with a contiguous array's bytes, padded to whole pages."""
    cdef size_t size = cnp.PyArray_NBYTES(array)
    cdef char *data = array.data
    cdef size_t pages = shmring_round_to_pages(size)
    cdef char *address = NULL
    cdef shmring_new_file file
    cdef int status
    check(shmring_file_create(&file, False))
    with nogil:
        status = shmring_file_allocate(file.fd, 0, pages) or shmring_map(file.fd, 0, pages, &address)
        if not status:
            shmring_copy(address, data, size)
            shmring_unmap(address, pages)
    if status:
        os.close(file.fd)
    check(status)
    return file.fd


@cython.final
cdef class Thawed:
    """A private, writable view of such a file. Unlike an `mmap` object, it keeps no descriptor."""

    cdef char *address
    cdef size_t size

    def __cinit__(self, int descriptor, size_t size):
        check(shmring_map(descriptor, 0, size, &self.address))  # this aligns it for huge pages
        self.size = size
        if not shmring_remap_private(descriptor, 0, size, self.address):
            raise MemoryError(f"not enough memory for a private view of {size:,} bytes")

    def __dealloc__(self):
        shmring_unmap(self.address, self.size)

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.address, self.size, 0, flags)
