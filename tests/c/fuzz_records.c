/* Whatever the bytes, the parser stays in bounds, and how they are cut into reads changes nothing.
 *
 *   clang -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -Icsrc/records \
 *       tests/c/fuzz_records.c csrc/records/crc32c.c csrc/records/parser.c -o fuzz_records
 *   ./fuzz_records -max_total_time=600 -max_len=16384
 */
#include "drive_parser.h"
#include "records/little_endian.h"

enum { FORMAT, LIMIT, BUFFER_SIZE, READ_SIZE, REPAIR, SETTINGS };

static void store_checksum(uint8_t *at, const uint8_t *data, size_t size)
{
    uint32_t masked = shmring_crc32c_mask(shmring_crc32c(0, data, size));
    for (int i = 0; i < 4; i++)
        at[i] = (uint8_t)(masked >> 8 * i);
}

/* Mutation rarely hits on a checksum. A payload's is left wrong when it starts with an odd byte. */
static void repair_tfrecords(uint8_t *data, size_t size)
{
    while (size >= 16) {
        uint64_t length = shmring_load64(data);
        store_checksum(data + 8, data, 8);
        if (length > size - 16)
            return;
        if (data[12 + length] % 2 == 0)
            store_checksum(data + 12 + length, data + 12, length);
        data += 16 + length;
        size -= 16 + length;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t input_size)
{
    if (input_size <= SETTINGS)
        return 0;
    size_t size = input_size - SETTINGS;
    uint8_t *data = memcpy(malloc(size), input + SETTINGS, size);
    struct plan at_once = {input[FORMAT] % 4, input[LIMIT] < 128 ? input[LIMIT] : 1 << 19, SHMRING_MIN_BUFFER + size,
                           size};
    struct plan in_pieces = {at_once.format, at_once.limit, SHMRING_MIN_BUFFER + input[BUFFER_SIZE],
                             1 + input[READ_SIZE]};
    if (at_once.format == SHMRING_TFRECORD && input[REPAIR] % 2)
        repair_tfrecords(data, size);

    CHECK(same_outcome(drive(at_once, data, size), drive(in_pieces, data, size)));
    check_crc_methods_agree(input[LIMIT], data, size);
    free(data);
    return 0;
}
