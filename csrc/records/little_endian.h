/* Little-endian loads at any alignment. Compilers reduce each to one instruction. */
#ifndef SHMRING_LITTLE_ENDIAN_H
#define SHMRING_LITTLE_ENDIAN_H

#include <stdint.h>

static inline uint16_t shmring_load16(const uint8_t *at) { return (uint16_t)(at[0] | at[1] << 8); }

static inline uint32_t shmring_load32(const uint8_t *at)
{
    return at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
}

static inline uint64_t shmring_load64(const uint8_t *at)
{
    return shmring_load32(at) | (uint64_t)shmring_load32(at + 4) << 32;
}

#endif
