/* Time, in nanoseconds, and the processor. */
#ifndef SHMRING_CLOCK_H
#define SHMRING_CLOCK_H

#include <stdint.h>

#define SHMRING_MICROSECOND INT64_C(1000)
#define SHMRING_MILLISECOND INT64_C(1000000)
#define SHMRING_SECOND INT64_C(1000000000)

int64_t shmring_now(void);
/* More than 30 years count as for ever. */
static inline int64_t shmring_deadline_after(double seconds)
{
    return seconds < 1e9 ? shmring_now() + (int64_t)(seconds * 1e9) : INT64_MAX;
}
/* This clock is several times cheaper, and up to a scheduler tick behind. */
int64_t shmring_coarse_now(void);
int shmring_current_cpu(void);
void shmring_yield(void);

static inline void shmring_pause(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static inline int64_t shmring_shorter(int64_t one, int64_t other) { return one < other ? one : other; }
static inline int64_t shmring_longer(int64_t one, int64_t other) { return one > other ? one : other; }

#endif
