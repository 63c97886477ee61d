/* Named steps at which tests kill or stop a process. A normal build has none. */
#ifndef SHMRING_KILL_POINT_H
#define SHMRING_KILL_POINT_H

#ifdef SHMRING_KILL_POINTS
void shmring_kill_point(const char *name);
#define KILL_POINT(name) shmring_kill_point(name)
#else
#define KILL_POINT(name) ((void)0)
#endif

#endif
