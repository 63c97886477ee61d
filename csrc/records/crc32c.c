/* Polynomials are bit-reflected throughout: bit 31 is x^0. A "state" is a checksum without its
 * final inversion, which makes it linear in the data. */
#include "records/crc32c.h"

#include "records/little_endian.h"

#if defined(__x86_64__)
#include <immintrin.h>
#define CRC_INSTRUCTIONS __attribute__((target("sse4.2")))
#define STEP8 _mm_crc32_u8
#define STEP16 _mm_crc32_u16
#define STEP32 _mm_crc32_u32
#define STEP64 _mm_crc32_u64
#elif defined(__aarch64__)
#include <sys/auxv.h>
#ifdef __clang__
#define CRC_INSTRUCTIONS __attribute__((target("crc")))
#define STEP8 __builtin_arm_crc32cb
#define STEP16 __builtin_arm_crc32ch
#define STEP32 __builtin_arm_crc32cw
#define STEP64 __builtin_arm_crc32cd
#else
#include <arm_acle.h>
#define CRC_INSTRUCTIONS __attribute__((target("+crc")))
#define STEP8 __crc32cb
#define STEP16 __crc32ch
#define STEP32 __crc32cw
#define STEP64 __crc32cd
#endif
#endif

#define POLYNOMIAL 0x82F63B78u

struct shmring_crc32c_method shmring_crc32c_methods[3];
size_t shmring_crc32c_method_count;
shmring_crc32c_fn *shmring_crc32c;

static void offer(const char *name, shmring_crc32c_fn *extend)
{
    shmring_crc32c_methods[shmring_crc32c_method_count++] = (struct shmring_crc32c_method){name, extend};
    shmring_crc32c = extend;
}

static uint32_t times_x_to_the(unsigned power, uint32_t value)
{
    while (power--)
        value = value >> 1 ^ (value & 1 ? POLYNOMIAL : 0);
    return value;
}

/* What a run of zero bytes does to each byte of a state. */
struct shift_table {
    uint32_t of_byte[4][256];
};

static void fill_shift_table(struct shift_table *table, unsigned zero_bytes)
{
    uint32_t image = times_x_to_the(8 * zero_bytes, 1u << 31);
    for (int bit = 31; bit >= 0; bit--, image = times_x_to_the(1, image))
        for (unsigned byte = 0; byte < 256; byte++)
            if (byte >> bit % 8 & 1)
                table->of_byte[bit / 8][byte] ^= image;
}

static inline uint32_t shift(const struct shift_table *table, uint32_t state)
{
    return table->of_byte[0][state & 255] ^ table->of_byte[1][state >> 8 & 255] ^ table->of_byte[2][state >> 16 & 255] ^
           table->of_byte[3][state >> 24];
}

static struct shift_table by_4_bytes, by_8_bytes;

static uint32_t extend_portable(uint32_t crc, const uint8_t *data, size_t size)
{
    uint32_t state = ~crc;
    for (; size >= 8; data += 8, size -= 8)
        state = shift(&by_8_bytes, state ^ shmring_load32(data)) ^ shift(&by_4_bytes, shmring_load32(data + 4));
    for (; size; data++, size--)
        state = state >> 8 ^ by_4_bytes.of_byte[3][(state ^ *data) & 255];
    return ~state;
}

#ifdef CRC_INSTRUCTIONS
enum { LANE = 512, LANES = 3 };
static struct shift_table by_lane;

CRC_INSTRUCTIONS static inline uint32_t step_serially(uint64_t state, const uint8_t *data, size_t size)
{
    for (; size >= 8; data += 8, size -= 8)
        state = STEP64(state, shmring_load64(data));
    if (size & 4)
        state = STEP32((uint32_t)state, shmring_load32(data));
    if (size & 2)
        state = STEP16((uint32_t)state, shmring_load16(data + (size & 4)));
    if (size & 1)
        state = STEP8((uint32_t)state, data[size - 1]);
    return (uint32_t)state;
}

/* The instruction takes three cycles but can start on every one, so keep three lanes in flight:
 * adjacent runs of LANE bytes, each summed from zero. This takes `size` bytes of each. */
CRC_INSTRUCTIONS static inline void step_lanes(uint64_t lanes[LANES], const uint8_t *data, size_t size)
{
    for (size_t at = 0; at < size; at += 8)
        for (int i = 0; i < LANES; i++)
            lanes[i] = STEP64(lanes[i], shmring_load64(data + i * LANE + at));
}

static inline uint32_t join_lanes(uint32_t state, const uint64_t lanes[LANES])
{
    for (int i = 0; i < LANES; i++)
        state = shift(&by_lane, state) ^ (uint32_t)lanes[i];
    return state;
}

CRC_INSTRUCTIONS static uint32_t extend_in_lanes(uint32_t crc, const uint8_t *data, size_t size)
{
    uint32_t state = ~crc;
    for (; size >= LANES * LANE; data += LANES * LANE, size -= LANES * LANE) {
        uint64_t lanes[LANES] = {0};
        step_lanes(lanes, data, LANE);
        state = join_lanes(state, lanes);
    }
    return ~step_serially(state, data, size);
}
#endif

#ifdef __x86_64__
#define WIDE_MULTIPLY __attribute__((target("sse4.2,avx512f,vpclmulqdq")))
enum { VECTOR = 64, STRIDE = 4 * VECTOR };
/* Multiplication and the CRC instruction run on different units. A block keeps both busy: it is
 * some strides, then the lanes that are summed alongside them, then one more stride. */
enum { STRIDES_BESIDE_LANES = 16, BLOCK = (STRIDES_BESIDE_LANES + 1) * STRIDE + LANES * LANE };
static __m128i across_vector, across_stride, across_stride_and_lanes;

/* Multipliers that carry the halves of a 16-byte block `distance` bytes forward. The 33 makes up
 * for a 32-bit multiplier in a 64-bit operand, and for the bit that a reflected product lacks. */
static __m128i fold_multipliers(unsigned distance)
{
    uint32_t for_second_half = times_x_to_the(8 * distance - 33, 1u << 31);
    return _mm_set_epi64x(for_second_half, times_x_to_the(64, for_second_half));
}

WIDE_MULTIPLY static inline __m512i fold(__m512i earlier, __m128i multipliers, __m512i later)
{
    enum { XOR_OF_THREE = 0x96 };
    __m512i by = _mm512_broadcast_i32x4(multipliers);
    return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(earlier, by, 0x00),
                                     _mm512_clmulepi64_epi128(earlier, by, 0x11), later, XOR_OF_THREE);
}

WIDE_MULTIPLY static inline void fold_stride(__m512i sums[4], __m128i multipliers, const uint8_t *data)
{
    for (int i = 0; i < 4; i++)
        sums[i] = fold(sums[i], multipliers, _mm512_loadu_si512(data + i * VECTOR));
}

/* Brings in the state of bytes that end where the latest stride begins. */
WIDE_MULTIPLY static inline void add_state(__m512i sums[4], uint32_t state)
{
    sums[0] ^= _mm512_maskz_set1_epi32(1, (int)state);
}

WIDE_MULTIPLY static inline void fold_block(__m512i sums[4], const uint8_t *data)
{
    enum { SHARE = LANE / STRIDES_BESIDE_LANES };
    uint64_t lanes[LANES] = {0};
    for (int i = 0; i < STRIDES_BESIDE_LANES; i++) {
        fold_stride(sums, across_stride, data + i * STRIDE);
        step_lanes(lanes, data + STRIDES_BESIDE_LANES * STRIDE + i * SHARE, SHARE);
    }
    fold_stride(sums, across_stride_and_lanes, data + BLOCK - STRIDE);
    add_state(sums, join_lanes(0, lanes));
}

/* Folds the data down to one vector with the same checksum. Needs at least STRIDE bytes. */
WIDE_MULTIPLY static uint32_t fold_all(uint32_t state, const uint8_t *data, size_t size)
{
    __m512i sums[4];
    for (int i = 0; i < 4; i++)
        sums[i] = _mm512_loadu_si512(data + i * VECTOR);
    add_state(sums, state);
    for (data += STRIDE, size -= STRIDE; size >= BLOCK; data += BLOCK, size -= BLOCK)
        fold_block(sums, data);
    for (; size >= STRIDE; data += STRIDE, size -= STRIDE)
        fold_stride(sums, across_stride, data);

    __m512i sum = sums[0];
    for (int i = 1; i < 4; i++)
        sum = fold(sum, across_vector, sums[i]);
    for (; size >= VECTOR; data += VECTOR, size -= VECTOR)
        sum = fold(sum, across_vector, _mm512_loadu_si512(data));
    return step_serially(step_serially(0, (const uint8_t *)&sum, VECTOR), data, size);
}

CRC_INSTRUCTIONS static uint32_t extend_by_folding(uint32_t crc, const uint8_t *data, size_t size)
{
    return ~(size < STRIDE ? step_serially(~crc, data, size) : fold_all(~crc, data, size));
}
#endif

__attribute__((constructor)) static void find_methods(void)
{
    fill_shift_table(&by_4_bytes, 4);
    fill_shift_table(&by_8_bytes, 8);
    offer("portable", extend_portable);
#ifdef CRC_INSTRUCTIONS
    fill_shift_table(&by_lane, LANE);
#endif
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (__builtin_cpu_supports("sse4.2"))
        offer("sse4.2", extend_in_lanes);
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vpclmulqdq")) {
        across_vector = fold_multipliers(VECTOR);
        across_stride = fold_multipliers(STRIDE);
        across_stride_and_lanes = fold_multipliers(STRIDE + LANES * LANE);
        offer("vpclmulqdq", extend_by_folding);
    }
#elif defined(__aarch64__)
    if (getauxval(AT_HWCAP) & HWCAP_CRC32)
        offer("armv8", extend_in_lanes);
#endif
}
