/* CRC-32C (Castagnoli), by the fastest method that this processor has. */
#ifndef SHMRING_CRC32C_H
#define SHMRING_CRC32C_H

#include <stddef.h>
#include <stdint.h>

/* Extends `crc`, the checksum of the bytes so far (0 for none), over `size` more. */
typedef uint32_t shmring_crc32c_fn(uint32_t crc, const uint8_t *data, size_t size);

struct shmring_crc32c_method {
    const char *name;
    shmring_crc32c_fn *extend;
};

/* Set when the library loads, constant afterwards. The methods are those that this processor can
 * run, from the portable one to the fastest, which is shmring_crc32c. */
extern struct shmring_crc32c_method shmring_crc32c_methods[];
extern size_t shmring_crc32c_method_count;
extern shmring_crc32c_fn *shmring_crc32c;

/* The form in which TFRecord stores a checksum. */
static inline uint32_t shmring_crc32c_mask(uint32_t crc) { return (crc >> 15 | crc << 17) + 0xA282EAD8u; }

#endif
