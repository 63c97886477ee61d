/* Plain stores win by 2x or more when the reader shares a cache with us, and streaming stores do when it
 * does not. That changes as the scheduler moves things, so each thread keeps timing both on real copies. */
#define _POSIX_C_SOURCE 200809L
#include "copy.h"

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
#define SMALLEST_STREAMED_TOTAL (16 << 10)
#define SMALLEST_STREAMED_PIECE 1024
#define LIKELY_STREAMED_SHIFT 23 /* 8 MiB: the first guess, before any timing */
#define SAMPLES 5
#define COPIES_PER_CONTEST 256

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

/* For copies within one power of two: the holder is timed, then the challenger, then the winner runs. */
struct contest {
    unsigned copies;
    bool upset; /* the first guess has lost */
    float costs[2 * SAMPLES];
};

static double seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* A median, because page faults and preemption spoil single samples. */
static float median(const float *costs)
{
    for (int at = 0;; at++) {
        int below = 0, above = 0;
        for (int other = 0; other < SAMPLES; other++) {
            below += costs[other] < costs[at];
            above += costs[other] > costs[at];
        }
        if (below <= SAMPLES / 2 && above <= SAMPLES / 2)
            return costs[at];
    }
}

static void judge(struct contest *contest, bool holder_streams)
{
    float holder = median(contest->costs), challenger = median(contest->costs + SAMPLES);
    float streaming = holder_streams ? holder : challenger, plain = holder_streams ? challenger : holder;
    /* Streaming must win clearly: it leaves the reader to fetch from memory. */
    contest->upset ^= (streaming < 0.9f * plain) != holder_streams;
}

void shmring_gather(char *to, const char *const *pieces, size_t count, size_t size)
{
    static _Thread_local struct contest contests[64];
    size_t total = count * size;
    if (total < SMALLEST_STREAMED_TOTAL || size < SMALLEST_STREAMED_PIECE || !__builtin_cpu_supports("avx")) {
        gather_plain(to, pieces, count, size);
        return;
    }
    int shift = 63 - __builtin_clzll(total);
    struct contest *contest = &contests[shift];
    unsigned turn = contest->copies++ % COPIES_PER_CONTEST;
    bool holder_streams = (shift >= LIKELY_STREAMED_SHIFT) != contest->upset;
    /* The first copies of a size meet fresh pages, so the timed ones come a little later. */
    unsigned sample = turn - 2 * SAMPLES;
    bool timed = sample < 2 * SAMPLES, challenging = timed && sample >= SAMPLES;
    double start = timed ? seconds() : 0;
    (holder_streams != challenging ? gather_streaming : gather_plain)(to, pieces, count, size);
    if (timed)
        contest->costs[sample] = (float)((seconds() - start) / (double)total);
    if (sample == 2 * SAMPLES - 1)
        judge(contest, holder_streams);
}

#else

void shmring_gather(char *to, const char *const *pieces, size_t count, size_t size)
{
    gather_plain(to, pieces, count, size);
}

#endif
