/* Unit tests of CRC-32C and the record parser. Build with every C file in csrc/records. */
#include "drive_parser.h"

#define BYTES(literal) (const uint8_t *)(literal), sizeof(literal) - 1
#define RECORDS(...) ((const char *[]){__VA_ARGS__, NULL})
#define NO_RECORDS ((const char *[]){NULL})

#define MAGIC "\x0a\x23\xd7\xce"
#define TF_EMPTY "\0\0\0\0\0\0\0\0\x29\x03\x98\x07\xd8\xea\x82\xa2"
#define TF_HEADER_OF_3 "\3\0\0\0\0\0\0\0\xb0\x99\x49\x0e"
#define TF_ABC TF_HEADER_OF_3 "abc\x6e\x57\xf1\x21"
#define IO_ABC MAGIC "\3\0\0\0abc\0"
#define IO_FIRST                                                                                                       \
    MAGIC "\4\0\0\x20"                                                                                                 \
          "abcd"
#define IO_LAST                                                                                                        \
    MAGIC "\1\0\0\x60"                                                                                                 \
          "e\0\0\0"

enum { LIMIT = 9 };

static void test_crc_of_the_standard_vector(void)
{
    for (size_t i = 0; i < shmring_crc32c_method_count; i++) {
        printf("checking CRC method %s\n", shmring_crc32c_methods[i].name);
        CHECK(shmring_crc32c_methods[i].extend(0, BYTES("123456789")) == 0xE3069283);
    }
    CHECK(shmring_crc32c_mask(0xE3069283) == 0xC78AB0E5);
}

static void test_hardware_crc_equals_portable(void)
{
    for (size_t size = 1; size < 16000; size += size < 5000 ? 1 : 7) {
        size_t misalignment = size % 61;
        uint8_t *block = malloc(misalignment + size);
        for (size_t i = 0; i < size; i++)
            block[misalignment + i] = (uint8_t)((i + size) * 2654435761u >> 13);
        check_crc_methods_agree((uint32_t)size * 40503u, block + misalignment, size);
        free(block);
    }
}

/* Checks the outcome at every read size, with the smallest buffer and with an ample one. */
static void expect(enum shmring_format format, const uint8_t *data, size_t size, const char **records, uint64_t skipped,
                   enum shmring_parse_status status, uint64_t offset)
{
    struct outcome expected = {.status = status, .skipped = skipped, .offset = offset};
    for (; *records; records++, expected.records++)
        expected.digest = add_to_digest(expected.digest, *records, strlen(*records));
    for (size_t read_size = 1; read_size <= size + 1; read_size++) {
        struct plan plan = {format, LIMIT, SHMRING_MIN_BUFFER, read_size};
        CHECK(same_outcome(expected, drive(plan, data, size)));
        plan.buffer_size = 256;
        CHECK(same_outcome(expected, drive(plan, data, size)));
    }
}

static void test_tfrecord(void)
{
    enum shmring_format format = SHMRING_TFRECORD;
    expect(format, BYTES(""), NO_RECORDS, 0, SHMRING_END, 0);
    expect(format, BYTES(TF_EMPTY TF_ABC), RECORDS("", "abc"), 0, SHMRING_END, 35);
    expect(format, BYTES(TF_HEADER_OF_3 "abc1234" TF_ABC), RECORDS("abc"), 1, SHMRING_END, 38);
    expect(format, BYTES(TF_ABC TF_HEADER_OF_3 "abc1"), RECORDS("abc"), 0, SHMRING_TRUNCATED, 19);
    expect(format, BYTES(TF_ABC "not a header"), RECORDS("abc"), 0, SHMRING_BAD_LENGTH_CHECKSUM, 19);
    expect(format, BYTES("\x1f\x8b\x08 and so on"), NO_RECORDS, 0, SHMRING_GZIP, 0);
}

static void test_recordio(void)
{
    enum shmring_format format = SHMRING_RECORDIO;
    expect(format, BYTES(MAGIC "\0\0\0\0" IO_ABC), RECORDS("", "abc"), 0, SHMRING_END, 20);
    expect(format, BYTES(IO_FIRST IO_LAST), RECORDS("abcde"), 0, SHMRING_END, 24);
    expect(SHMRING_RECORDIO_MXNET, BYTES(IO_FIRST IO_LAST), RECORDS("abcd" MAGIC "e"), 0, SHMRING_END, 24);
    expect(format, BYTES(IO_ABC IO_FIRST), RECORDS("abc"), 0, SHMRING_TRUNCATED, 12);
    expect(format, BYTES(IO_ABC IO_LAST), RECORDS("abc"), 0, SHMRING_BAD_PART_ORDER, 12);
    expect(format, BYTES(IO_FIRST IO_ABC), NO_RECORDS, 0, SHMRING_BAD_PART_ORDER, 0);
    expect(format, BYTES(IO_FIRST MAGIC "\0\0\0\x80"), NO_RECORDS, 0, SHMRING_BAD_PART_ORDER, 0);
    expect(format, BYTES(IO_ABC "no magic"), RECORDS("abc"), 0, SHMRING_BAD_MAGIC, 12);
    expect(format, BYTES(IO_FIRST MAGIC "\6\0\0\x60"), NO_RECORDS, 0, SHMRING_TOO_LONG, 0);
}

static void test_text_lines(void)
{
    enum shmring_format format = SHMRING_TEXT_LINE;
    expect(format,
           BYTES("\xef\xbb\xbf"
                 "a\r\n\nb"),
           RECORDS("a", "", "b"), 0, SHMRING_END, 8);
    expect(format, BYTES("\xef\xbb\xbf"), NO_RECORDS, 0, SHMRING_END, 3);
    expect(format, BYTES("\xef\xbb"), RECORDS("\xef\xbb"), 0, SHMRING_END, 2);
    expect(format, BYTES("123456789\r\n1234567890\n"), RECORDS("123456789"), 0, SHMRING_TOO_LONG, 11);
    expect(format, BYTES("\xff\xfex\0"), NO_RECORDS, 0, SHMRING_WIDE_TEXT, 0);
    expect(format, BYTES("a\rb\r"), NO_RECORDS, 0, SHMRING_CR_TEXT, 0);
}

int main(void)
{
    test_crc_of_the_standard_vector();
    test_hardware_crc_equals_portable();
    test_tfrecord();
    test_recordio();
    test_text_lines();
    puts("ok");
    return 0;
}
