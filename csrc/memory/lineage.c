#include "memory/lineage.h"

#include <errno.h>

#include "os/file.h"
#include "os/mapping.h"

struct shmring_lineage shmring_lineage;

static int lineage_fd = -1;
static uint64_t retainers;
static uint64_t untracked_forks; /* nothing is known of the children of forks up to this one */
static void *child_anchor;       /* during a fork */

static void close_file(void)
{
    shmring_file_close(&lineage_fd);
    untracked_forks = shmring_lineage.forks;
}

static void open_file(void)
{
    struct shmring_new_file file;
    if (retainers && lineage_fd < 0 && shmring_file_create(&file, false) == 0)
        lineage_fd = file.fd;
}

void shmring_lineage_retain(bool *is_retained)
{
    retainers += !*is_retained;
    *is_retained = true;
    open_file();
}

void shmring_lineage_release(bool *is_retained)
{
    if (*is_retained && !--retainers)
        close_file();
    *is_retained = false;
}

void shmring_lineage_add_fork(void)
{
    struct shmring_range fork = {++shmring_lineage.forks, 1};
    if (lineage_fd < 0 || shmring_presence_hold(lineage_fd, &fork, 1, true, &child_anchor))
        untracked_forks = shmring_lineage.forks;
}

void shmring_lineage_after_fork(bool is_child)
{
    if (!is_child) {
        shmring_unmap_anchor(&child_anchor);
        return;
    }
    child_anchor = NULL; /* it stays mapped for good, and passes on to our own children */
    shmring_lineage.generation++;
    close_file();
    open_file();
}

bool shmring_has_descendants_since(uint64_t forks)
{
    return forks < untracked_forks || shmring_presence_find(lineage_fd, forks + 1, shmring_lineage.forks - forks);
}

int shmring_hold_with_spare(int fd, const struct shmring_range *ranges, size_t count, bool is_inherited, void **anchor)
{
    int error = shmring_presence_hold(fd, ranges, count, is_inherited, anchor);
    if (error == -EMFILE && lineage_fd >= 0) {
        close_file();
        error = shmring_presence_hold(fd, ranges, count, is_inherited, anchor);
        open_file();
    }
    return error;
}
