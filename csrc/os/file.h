/* A sparse file in shared memory: its name and its pages. Every descriptor is close-on-exec. */
#ifndef SHMRING_FILE_H
#define SHMRING_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SHMRING_NAMED_FOLDER "/dev/shm"

/* An empty file that has no name yet, so that a creator that dies leaves nothing. */
struct shmring_new_file {
    int fd;
    char temporary_path[64]; /* empty, unless the system cannot make nameless files */
};

int shmring_file_create(struct shmring_new_file *file, bool will_have_name);
int shmring_file_link(const struct shmring_new_file *file, const char *name);
/* Call it after the file has been given its name, or has failed to get one. */
void shmring_file_drop_temporary_name(struct shmring_new_file *file);

/* Returns -EPERM if another user owns the file or can write it. */
int shmring_file_open(const char *name);
/* Returns -ENOENT also if a newer file has taken the name. */
int shmring_file_unlink(const char *name, uint64_t inode);
/* Returns a new open file description, whose locks are its own. `flags` are those of open(2). */
int shmring_file_reopen(int fd, int flags);
/* For a descriptor that came through exec. */
void shmring_file_close_on_exec(int fd);
/* Sets it to -1, which it may already be. */
void shmring_file_close(int *fd);

struct shmring_file_status {
    uint64_t inode, length;
    uint64_t committed; /* gVisor counts holes too */
    bool has_name;
};
/* Returns all zeros if it fails. */
struct shmring_file_status shmring_file_status(int fd);

/* Returns the number of bytes read. */
size_t shmring_file_read(int fd, uint64_t offset, void *data, size_t size);
int shmring_file_write(int fd, uint64_t offset, const void *data, size_t size);

/* Whether half of the file system would still be free after allocating. A memfd has no bound. */
bool shmring_file_has_ample_room(int fd, uint64_t size);
/* Makes a range safe to touch through a mapping. Its old contents may be lost. */
int shmring_file_allocate(int fd, uint64_t offset, uint64_t size);
/* Gives a range's pages back to the system. Returns false where holes cannot be punched. */
bool shmring_file_discard(int fd, uint64_t offset, uint64_t size);

#endif
