#include <pthread.h>
#include <sys/mman.h>

#include "copy/policy.h"
#include "messages.h"
#include "os/guarded_copy.h"

#define KIB UINT64_C(1024)
#define MIB (KIB * KIB)

static void records_keep_their_order_across_ring_blocks(void)
{
    struct shmring_queue *queue = new_queue(0);
    for (uint32_t number = 0; number < 3000; number++)
        put_message(queue, number, 8 + number % 700 * 8, number % 9 ? 0 : 8 * KIB + number * 8);
    CHECK(shmring_depth(queue) == 3000);
    for (int64_t number = 0; number < 3000; number++)
        CHECK(get_message(queue) == number);
    CHECK(shmring_read_stats(queue).queued_bytes == 0 && shmring_read_stats(queue).leased_bytes == 0);
    shmring_release_spare_memory(queue->segment);
    CHECK(shmring_read_stats(queue).committed_bytes < MIB);
    shmring_close(queue);
}

static void steady_traffic_recycles_its_blocks(void)
{
    struct shmring_queue *queue = new_queue(0);
    for (uint32_t number = 0; number < 2000; number++) {
        put_message(queue, number, 4000, 40000);
        CHECK(get_message(queue) == number);
    }
    CHECK(shmring_read_stats(queue).committed_bytes < MIB);
    shmring_close(queue);
}

static void a_batch_is_all_or_nothing(void)
{
    struct shmring_queue *queue = new_queue(100);
    struct shmring_buffer batch = {0}, taken = {0};
    put_message(queue, 0, 8, 0);
    for (uint32_t number = 1; number <= 100; number++)
        add_message(queue, &batch, number, 3000, 0);
    CHECK(shmring_put(queue, &batch, 100) == -EAGAIN && shmring_depth(queue) == 1);
    CHECK(get_message(queue) == 0);
    CHECK(shmring_put(queue, &batch, 100) == 0);
    CHECK(shmring_take(queue, &taken, 1000) == 100);
    CHECK(taken.size == batch.size && !memcmp(taken.data, batch.data, batch.size));
    CHECK(shmring_take(queue, &taken, 1) == -EAGAIN);
    shmring_buffer_free(&batch);
    shmring_buffer_free(&taken);
    shmring_close(queue);
}

static void blocks_are_aligned_apart_and_reused_lowest_first(void)
{
    struct shmring_queue *queue = new_queue(0);
    uint64_t ids[300], again;
    for (uint64_t at = 0; at < 300; at++) {
        CHECK(shmring_claim_mapped(queue->segment, 20000, 0, &ids[at]) == 1);
        CHECK((uintptr_t)shmring_block_address(queue->segment, ids[at]) % 4096 == 0);
        fill(shmring_block_address(queue->segment, ids[at]), 20000, at);
    }
    for (uint64_t at = 0; at < 300; at++)
        check_filled(shmring_block_address(queue->segment, ids[at]), 20000, at);
    shmring_free(queue->segment, ids[250]);
    shmring_free(queue->segment, ids[7]);
    CHECK(shmring_claim(queue->segment, 20000, 0, &again) == 0 && again == ids[7]);
    CHECK(shmring_claim(queue->segment, 20000, 0, &again) == 0 && again == ids[250]);
    shmring_close(queue);
}

static void a_block_commits_its_size_not_its_class(void)
{
    struct shmring_queue *queue = new_queue(0);
    uint64_t id, before = shmring_read_stats(queue).committed_bytes;
    CHECK(shmring_claim(queue->segment, 9 * MIB, SHMRING_BLOCK_ONE_OFF, &id) == 1);
    CHECK(shmring_read_stats(queue).committed_bytes - before < 9 * MIB + 128 * KIB);
    shmring_free(queue->segment, id);
    CHECK(shmring_read_stats(queue).committed_bytes - before < 128 * KIB);
    CHECK(shmring_claim(queue->segment, UINT64_C(1) << 50, 0, &id) == -ENOMEM);
    shmring_close(queue);
}

static void records_that_are_put_back_come_first(void)
{
    struct shmring_queue *queue = new_queue(0);
    struct shmring_buffer taken[3] = {0};
    uint64_t put = 0, next = 0;
    srand(1);
    for (int round = 0; round < 1500; round++) {
        for (int more = rand() % 3; more || put < next + 3; more -= more > 0, put++)
            put_message(queue, put, 8 + (uint32_t)rand() % 2000 * 8, put % 4 ? 0 : 20 * KIB);
        int count = rand() % 4;
        for (int at = 0; at < count; at++)
            CHECK(take_message(queue, &taken[at]) == (int64_t)next + at);
        while (count--)
            put_back(queue, &taken[count]);
        CHECK(shmring_depth(queue) == put - next && shmring_read_stats(queue).leased_bytes == 0);
        for (int more = rand() % 4; more--;)
            CHECK(get_message(queue) == (int64_t)next++);
    }
    while (next < put)
        CHECK(get_message(queue) == (int64_t)next++);
    shmring_release_spare_memory(queue->segment);
    CHECK(shmring_read_stats(queue).queued_bytes == 0 && shmring_read_stats(queue).committed_bytes < 256 * KIB);
    shmring_close(queue);
}

static void overlaid_blocks_never_overlap_and_share_their_memory(void)
{
    enum { HELD = 60 };
    struct shmring_queue *queue = new_queue(0);
    struct shmring_segment *segment = queue->segment;
    uint64_t ids[HELD], sizes[HELD] = {0}, held = 0, peak = 0;
    srand(2);
    for (uint64_t round = 0; round < 1200; round++) {
        uint64_t at = (uint64_t)rand() % HELD, most = (16 * KIB) << round / 100 % 7;
        if (sizes[at]) {
            check_filled(shmring_block_address(segment, ids[at]), sizes[at], at << 32);
            shmring_free(segment, ids[at]);
        }
        held -= sizes[at];
        held += sizes[at] = most - (uint64_t)rand() % (most / 16) * 8;
        peak = held > peak ? held : peak;
        CHECK(shmring_claim_mapped(segment, sizes[at], 0, &ids[at]) >= 0);
        fill(shmring_block_address(segment, ids[at]), sizes[at], at << 32);
    }
    CHECK(shmring_read_stats(queue).committed_bytes < 2 * peak);
    shmring_close(queue);
}

static void a_guarded_copy_reports_memory_that_has_gone(void)
{
    enum { SIZE = 1 << 16, RUNS = 1300 };
    char *from = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    static uint64_t to[RUNS];
    const char *runs[RUNS];
    fill(from, SIZE, 0);
    for (size_t at = 0; at < RUNS; at++)
        runs[at] = from + at * 24;
    CHECK(shmring_guarded_gather((char *)to, runs, RUNS, 8) == 0);
    for (size_t at = 0; at < RUNS; at++)
        CHECK(to[at] == 3 * at);
#ifdef __x86_64__ /* qemu-user has no such system call */
    CHECK(mprotect(from, SIZE, PROT_NONE) == 0 && shmring_guarded_gather((char *)to, runs, RUNS, 8) == -EFAULT);
#endif
    munmap(from, SIZE);
}

/* The larger size always streams. */
static void both_kinds_of_copy_are_exact_at_any_alignment(void)
{
    enum { LARGEST = SHMRING_NEVER_CACHED / 2 + 11 };
    static char from[LARGEST + 64], to[2 * LARGEST + 66];
    for (size_t at = 0; at < sizeof from; at++)
        from[at] = (char)(at * 7 + at / 251);
    for (size_t turn = 0; turn < 200; turn++) {
        size_t size = turn % 67 ? 20011 : LARGEST;
        char *start = to + 1 + turn % 64;
        const char *pieces[] = {from + turn % 61, from};
        memset(to, 0x55, 2 * size + 66);
        shmring_prepare_for_writing(start, 2 * size);
        shmring_gather(start, pieces, 2, size);
        CHECK(!memcmp(start, pieces[0], size) && !memcmp(start + size, from, size));
        CHECK(start[-1] == 0x55 && start[2 * size] == 0x55);
    }
}

static void the_copy_policy_follows_the_latency_and_ignores_one_outlier(void)
{
    static const struct {
        int64_t latency;
        bool is_far;
    } steps[] = {{20, false}, {9000, false}, {25, false}, {15, false}, {130, false},
                 {140, true}, {-5, true},    {135, true}, {20, false}, {20, false}};
    struct shmring_distance distance = {0};
    for (size_t at = 0; at < sizeof steps / sizeof *steps; at++) {
        CHECK(shmring_probe_is_due(&distance, SHMRING_BYTES_PER_PROBE / 4));
        shmring_note_latency(&distance, steps[at].latency);
        for (int copy = 0; copy < 3; copy++)
            CHECK(!shmring_probe_is_due(&distance, SHMRING_BYTES_PER_PROBE / 4));
        CHECK(shmring_is_far(&distance) == steps[at].is_far);
    }
}

/* Threads share one handle, and so one mapping: that lets the thread sanitizer see every ordering. */
enum { THREADS = 3, EACH = 4000 };
static struct shmring_queue *shared;
static _Atomic int times_seen[THREADS * EACH];

static void *produce(void *first)
{
    for (uint32_t at = 0; at < EACH; at++)
        put_message(shared, (uintptr_t)first + at, 8 + at % 50 * 64, at % 5 ? 0 : (8 * KIB) << at % 7);
    return NULL;
}

static void *consume(void *unused)
{
    int64_t latest[THREADS] = {-1, -1, -1};
    for (int64_t number; (number = get_message(shared)) != -ESHUTDOWN;) {
        CHECK(number > latest[number / EACH]);
        latest[number / EACH] = number;
        ADD_RELAXED(times_seen[number], 1);
        CHECK(shmring_finish_one(shared));
        if (number % 500 == 0)
            shmring_release_spare_memory(shared->segment);
    }
    return unused;
}

static void many_threads_get_each_message_once(void)
{
    pthread_t producers[THREADS], consumers[THREADS];
    shared = new_queue(16);
    for (uintptr_t at = 0; at < THREADS; at++) {
        CHECK(!pthread_create(&producers[at], NULL, produce, (void *)(at * EACH)));
        CHECK(!pthread_create(&consumers[at], NULL, consume, NULL));
    }
    for (int at = 0; at < THREADS; at++)
        pthread_join(producers[at], NULL);
    CHECK(shmring_close_tail(shared) == 0);
    for (int at = 0; at < THREADS; at++)
        pthread_join(consumers[at], NULL);
    for (int at = 0; at < THREADS * EACH; at++)
        CHECK(atomic_exchange(&times_seen[at], 0) == 1);
    CHECK(shmring_is_finished(shared) && shmring_read_stats(shared).leased_bytes == 0);
    shmring_close(shared);
}

int main(void)
{
    records_keep_their_order_across_ring_blocks();
    steady_traffic_recycles_its_blocks();
    a_batch_is_all_or_nothing();
    blocks_are_aligned_apart_and_reused_lowest_first();
    a_block_commits_its_size_not_its_class();
    both_kinds_of_copy_are_exact_at_any_alignment();
    the_copy_policy_follows_the_latency_and_ignores_one_outlier();
    records_that_are_put_back_come_first();
    a_guarded_copy_reports_memory_that_has_gone();
    many_threads_get_each_message_once();
    is_overlaid = true;
    overlaid_blocks_never_overlap_and_share_their_memory();
    many_threads_get_each_message_once();
    puts("ok");
}
