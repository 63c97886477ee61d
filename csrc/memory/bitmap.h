/* Private bitmaps of `size` bits. The bits past the end of the last word stay clear. */
#ifndef SHMRING_BITMAP_H
#define SHMRING_BITMAP_H

#include <stdbool.h>
#include <stdint.h>

static inline uint64_t shmring_bitmap_words(uint64_t size) { return (size + 63) / 64; }
static inline bool shmring_bit(const uint64_t *bits, uint64_t at) { return bits[at / 64] >> (at % 64) & 1; }
static inline void shmring_set_bit(uint64_t *bits, uint64_t at) { bits[at / 64] |= UINT64_C(1) << (at % 64); }
static inline void shmring_clear_bit(uint64_t *bits, uint64_t at) { bits[at / 64] &= ~(UINT64_C(1) << (at % 64)); }

/* Returns the first bit from `at` on that has the value, or `size`. */
static inline uint64_t shmring_next_bit(const uint64_t *bits, uint64_t size, uint64_t at, bool value)
{
    for (; at < size; at = (at | 63) + 1) {
        uint64_t word = (value ? bits[at / 64] : ~bits[at / 64]) >> (at % 64);
        if (word) {
            at += (uint64_t)__builtin_ctzll(word);
            break;
        }
    }
    return at < size ? at : size;
}

/* Returns the position after the last set bit before `end`, or 0. No bit from `end` on may be set. */
static inline uint64_t shmring_end_of_bits(const uint64_t *bits, uint64_t end)
{
    for (uint64_t word = shmring_bitmap_words(end); word--;)
        if (bits[word])
            return word * 64 + 64 - (uint64_t)__builtin_clzll(bits[word]);
    return 0;
}

/* Counts the runs of bits that are set in either bitmap. */
static inline uint64_t shmring_count_runs(const uint64_t *bits, const uint64_t *more, uint64_t size)
{
    uint64_t runs = 0, carry = 0;
    for (uint64_t at = 0; at < shmring_bitmap_words(size); at++) {
        uint64_t word = bits[at] | more[at];
        runs += (uint64_t)__builtin_popcountll(word & ~(word << 1 | carry));
        carry = word >> 63;
    }
    return runs;
}

#endif
