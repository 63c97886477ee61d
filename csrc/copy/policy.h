/* Whether memory that we are about to write is near or far, judged from measured latencies. No clock is read here.
 *
 * Memory is near if it lies in a cache that we share with its last reader, and cached stores are then the fastest.
 * Otherwise each cached store waits for its line, and streaming stores are up to three times as fast. The answer
 * changes as the scheduler moves processes, so it is measured again and again. */
#ifndef SHMRING_COPY_POLICY_H
#define SHMRING_COPY_POLICY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SHMRING_SMALLEST_PROBED (16 << 10)
#define SHMRING_NEVER_CACHED (16 << 20)
#define SHMRING_BYTES_PER_PROBE (4 << 20)
#define SHMRING_FAR_LATENCY 75 /* nanoseconds: between a shared cache's and main memory's */

/* For writes of about one size. All zeros means near, with a probe due. */
struct shmring_distance {
    int32_t bytes_until_probe;
    uint8_t history; /* a bit for each probe that said far, the latest lowest */
};

static inline bool shmring_probe_is_due(struct shmring_distance *distance, size_t size)
{
    bool is_due = distance->bytes_until_probe <= 0;
    distance->bytes_until_probe = (is_due ? SHMRING_BYTES_PER_PROBE : distance->bytes_until_probe) - (int32_t)size;
    return is_due;
}

static inline void shmring_note_latency(struct shmring_distance *distance, int64_t nanoseconds)
{
    distance->history = (uint8_t)(distance->history << 1 | (nanoseconds > SHMRING_FAR_LATENCY));
}

/* Two of the last three probes decide, since an interrupt or a page fault can spoil one. */
static inline bool shmring_is_far(const struct shmring_distance *distance)
{
    return __builtin_popcount(distance->history & 7) >= 2;
}

#endif
