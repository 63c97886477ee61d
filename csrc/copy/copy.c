#define _POSIX_C_SOURCE 200809L
#include "copy/copy.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

#include "copy/policy.h"

static void gather_plain(char *to, const char *const *pieces, size_t count, size_t size)
{
    for (size_t at = 0; at < count; at++)
        memcpy(to + at * size, pieces[at], size);
}

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>

#define LINE 64
#define PROBED_LINES 8
#define SMALLEST_STREAMED_PIECE 1024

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

static int64_t nanoseconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static volatile char *probed_line(char *to, size_t size, size_t line)
{
    return to + (line * 5 % PROBED_LINES * 2 + 1) * (size / (2 * PROBED_LINES)); /* in no order to prefetch by */
}

/* The fence keeps each write from overlapping the next. */
static int64_t time_writes(char *to, size_t size)
{
    int64_t start = nanoseconds();
    for (size_t line = 0; line < PROBED_LINES; line++) {
        *probed_line(to, size, line) = 0;
        _mm_mfence();
    }
    return nanoseconds() - start;
}

static int64_t write_latency(char *to, size_t size)
{
    /* Another line of each page is fetched first, so that finding the page is not timed. */
    for (size_t line = 0; line < PROBED_LINES; line++)
        __builtin_prefetch((char *)((uintptr_t)probed_line(to, size, line) ^ 2048));
    _mm_mfence();
    int64_t first = time_writes(to, size);
    return (first - time_writes(to, size)) / PROBED_LINES; /* the second round times only the measuring */
}

static bool is_far(char *to, size_t size)
{
    static _Thread_local struct shmring_distance distances[64]; /* by power of two */
    struct shmring_distance *distance = &distances[63 - __builtin_clzll(size)];
    if (shmring_probe_is_due(distance, size))
        shmring_note_latency(distance, write_latency(to, size));
    return shmring_is_far(distance);
}

void shmring_gather(char *to, const char *const *pieces, size_t count, size_t size)
{
    size_t total = count * size;
    bool streams = total >= SHMRING_SMALLEST_PROBED && size >= SMALLEST_STREAMED_PIECE &&
                   __builtin_cpu_supports("avx") && (total >= SHMRING_NEVER_CACHED || is_far(to, total));
    (streams ? gather_streaming : gather_plain)(to, pieces, count, size);
}

static bool can_flush(void)
{
    static _Thread_local int answer; /* asking is slow in a virtual machine */
    unsigned eax, ebx, ecx, edx;
    if (!answer)
        answer = __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && ebx & bit_CLFLUSHOPT ? 1 : -1;
    return answer > 0;
}

__attribute__((target("clflushopt"))) void shmring_prepare_for_writing(char *to, size_t size)
{
    if (size >= SHMRING_SMALLEST_PROBED && size < SHMRING_NEVER_CACHED && can_flush() && is_far(to, size))
        for (size_t at = 0; at < size; at += LINE)
            _mm_clflushopt(to + at);
}

#else

void shmring_gather(char *to, const char *const *pieces, size_t count, size_t size)
{
    gather_plain(to, pieces, count, size);
}

void shmring_prepare_for_writing(char *to, size_t size) { (void)to, (void)size; }

#endif
