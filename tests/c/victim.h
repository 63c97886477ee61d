/* Usage of a program that includes this: PROGRAM kill|stop POINT. A victim meets that fate the first time it passes the
 * point, another the second time, and so on, until one gets through. The program prints the number of victims. */
#ifndef VICTIM_H
#define VICTIM_H

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "messages.h"

static const char *fatal_point;
static int fatal_signal, passes_left;
static char name[64];
static struct ledger {
    _Atomic int64_t put, got;
} *ledger;

void shmring_kill_point(const char *point)
{
    if (passes_left && !strcmp(point, fatal_point) && !--passes_left)
        raise(fatal_signal);
}

static pid_t fork_participant(void)
{
    shmring_before_fork();
    pid_t child = fork();
    CHECK(child >= 0);
    (child ? shmring_after_fork_in_parent : shmring_after_fork_in_child)();
    if (!child)
        alarm(30);
    return child;
}

static int wait_for(pid_t child)
{
    int status;
    CHECK(waitpid(child, &status, WUNTRACED) == child);
    return status;
}

/* Calls `try_with_victim` for each of some modes, until it returns that the victim got through. */
static int try_every_pass(int count, char **arguments, int modes, bool (*try_with_victim)(int mode, int pass))
{
    CHECK(count == 3);
    fatal_signal = strcmp(arguments[1], "stop") ? SIGKILL : SIGSTOP;
    fatal_point = arguments[2];
    snprintf(name, sizeof name, "test-kill-%d", getpid());
    ledger = mmap(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int victims = 0;
    for (int mode = 0; mode < modes; mode++)
        for (int pass = 1; try_with_victim(mode, pass); pass++)
            victims++;
    printf("%d\n", victims);
    return 0;
}

#endif
