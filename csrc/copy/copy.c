/* No one way of copying is best. Cached stores win by 2x or more when the reader shares a cache with us, and
 * streaming stores when it does not; `rep movsb` is the fastest on some processors and very slow on others.
 * The first changes as the scheduler moves things, so each thread keeps timing them on its real copies. */
#define _POSIX_C_SOURCE 200809L
#include "copy/copy.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

static void gather_plain(char *to, const char *const *pieces, size_t count, size_t size)
{
    for (size_t at = 0; at < count; at++)
        memcpy(to + at * size, pieces[at], size);
}

#if defined(__x86_64__)
#include <immintrin.h>

#define LINE 64
#define SMALLEST_CONTESTED_TOTAL (16 << 10)
#define SMALLEST_CONTESTED_PIECE 1024
#define LIKELY_STREAMED_SHIFT 24 /* 16 MiB: the first guess, before any timing */

/* A contest, counted in copies: a rest, the holder's laps, time for the queue to settle, the challenger's laps. */
#define SHORT_REST 48
#define LONG_REST 2048
#define LAP 4
#define LAPS 3
#define SETTLING 12

__attribute__((target("avx512f"))) static void stream_lines_avx512(char *to, const char *from, size_t size)
{
    for (size_t at = 0; at < size; at += 64)
        _mm512_stream_si512((void *)(to + at), _mm512_loadu_si512(from + at));
}

__attribute__((target("avx"))) static void stream_lines_avx(char *to, const char *from, size_t size)
{
    for (size_t at = 0; at < size; at += 32)
        _mm256_stream_si256((void *)(to + at), _mm256_loadu_si256((const void *)(from + at)));
}

static void gather_streaming(char *to, const char *const *pieces, size_t count, size_t size)
{
    bool wide = __builtin_cpu_supports("avx512f");
    for (size_t at = 0; at < count; at++, to += size) {
        size_t lead = -(uintptr_t)to % LINE, lines = (size - lead) / LINE * LINE;
        memcpy(to, pieces[at], lead);
        (wide ? stream_lines_avx512 : stream_lines_avx)(to + lead, pieces[at] + lead, lines);
        memcpy(to + lead + lines, pieces[at] + lead + lines, size - lead - lines);
    }
    _mm_sfence(); /* no release store orders these */
}

static void gather_string(char *to, const char *const *pieces, size_t count, size_t size)
{
    for (size_t at = 0; at < count; at++) {
        const char *from = pieces[at];
        size_t left = size;
        __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(left) : : "memory");
    }
}

enum { PLAIN, STRING, STREAMING, METHODS };
static void (*const methods[METHODS])(char *, const char *const *, size_t, size_t) = {gather_plain, gather_string,
                                                                                      gather_streaming};

/* For copies within one power of two. A lap includes the time between copies, since a way of writing that
 * slows the reader shows only there. */
struct contest {
    int turn; /* negative while resting; 0 before the first copy */
    unsigned holder, defences;
    double lap_start, lap_bytes, costs[2 * LAPS];
};

static double seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* Page faults and preemption spoil single laps. */
static double median(const double *costs)
{
    double low = costs[0] < costs[1] ? costs[0] : costs[1], high = costs[0] + costs[1] - low;
    return costs[2] < low ? low : costs[2] > high ? high : costs[2];
}

static unsigned challenger(const struct contest *contest)
{
    return (contest->holder + 1 + contest->defences % 2) % METHODS;
}

/* A lost challenge leaves a backlog that slows what follows, so a holder that has beaten both others rests long. */
static void judge(struct contest *contest)
{
    if (median(contest->costs + LAPS) < 0.93 * median(contest->costs)) {
        contest->holder = challenger(contest);
        contest->defences = 0;
    } else {
        contest->defences++;
    }
    contest->turn = contest->defences < METHODS - 1 ? -SHORT_REST : -LONG_REST;
}

static unsigned next_method(struct contest *contest, size_t bytes)
{
    if (contest->turn < 0) {
        contest->turn += contest->turn == -1 ? 2 : 1;
        return contest->holder;
    }
    int turn = contest->turn++ - 1, lap = turn / LAP;
    if (turn % LAP == 0) {
        double now = seconds(), cost = (now - contest->lap_start) / contest->lap_bytes;
        if (lap > 0 && lap <= LAPS)
            contest->costs[lap - 1] = cost;
        else if (lap > LAPS + SETTLING / LAP)
            contest->costs[lap - 1 - SETTLING / LAP] = cost;
        contest->lap_start = now;
        contest->lap_bytes = 0;
    }
    contest->lap_bytes += (double)bytes;
    if (lap == 2 * LAPS + SETTLING / LAP)
        judge(contest);
    return lap < LAPS || contest->turn < 0 ? contest->holder : challenger(contest);
}

void shmring_gather(char *to, const char *const *pieces, size_t count, size_t size)
{
    static _Thread_local struct contest contests[64];
    size_t total = count * size;
    unsigned method = PLAIN;
    if (total >= SMALLEST_CONTESTED_TOTAL && size >= SMALLEST_CONTESTED_PIECE && __builtin_cpu_supports("avx")) {
        int shift = 63 - __builtin_clzll(total);
        struct contest *contest = &contests[shift];
        if (!contest->turn)
            *contest =
                (struct contest){.turn = -SHORT_REST, .holder = shift < LIKELY_STREAMED_SHIFT ? PLAIN : STREAMING};
        method = next_method(contest, total);
    }
    methods[method](to, pieces, count, size);
}

#else

void shmring_gather(char *to, const char *const *pieces, size_t count, size_t size)
{
    gather_plain(to, pieces, count, size);
}

#endif
