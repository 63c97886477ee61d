/* Runs the record parser over bytes in memory. Buffer and room are exact heap blocks, so that
 * AddressSanitizer sees any overrun. */
#ifndef DRIVE_PARSER_H
#define DRIVE_PARSER_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "records/crc32c.h"
#include "records/parser.h"

#define CHECK(condition)                                                                                               \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: not %s\n", __FILE__, __LINE__, #condition), abort()))

struct plan {
    enum shmring_format format;
    size_t limit, buffer_size, read_size;
};

struct outcome {
    enum shmring_parse_status status;
    uint64_t records, skipped, offset;
    uint32_t digest; /* of the records' sizes and contents */
};

static uint32_t add_to_digest(uint32_t digest, const void *record, size_t size)
{
    return shmring_crc32c(shmring_crc32c(digest, (const uint8_t *)&size, sizeof size), record, size);
}

static size_t feed(struct shmring_parser *parser, const uint8_t *data, size_t size)
{
    struct iovec targets[2];
    size_t fed = 0;
    CHECK(!parser->at_eof);
    shmring_parser_targets(parser, targets);
    CHECK(targets[0].iov_len + targets[1].iov_len > 0);
    for (int i = 0; i < 2; i++) {
        size_t count = targets[i].iov_len < size - fed ? targets[i].iov_len : size - fed;
        memcpy(targets[i].iov_base, data + fed, count);
        fed += count;
    }
    shmring_parser_received(parser, fed);
    return fed;
}

/* Skips every bad payload, and stops at any other fault. */
static struct outcome drive(struct plan plan, const uint8_t *data, size_t size)
{
    struct shmring_parser parser;
    struct outcome outcome = {0};
    shmring_parser_init(&parser, plan.format, plan.limit, malloc(plan.buffer_size), plan.buffer_size);
    for (;;) {
        outcome.status = shmring_parser_next(&parser);
        CHECK(outcome.status == SHMRING_RECORD || shmring_parser_next(&parser) == outcome.status);
        switch (outcome.status) {
        case SHMRING_RECORD:
        case SHMRING_ASSEMBLED:
            CHECK(parser.size <= plan.limit);
            outcome.digest = add_to_digest(outcome.digest,
                                           outcome.status == SHMRING_RECORD ? parser.record : parser.room, parser.size);
            outcome.records++;
            if (outcome.status == SHMRING_RECORD)
                break;
            __attribute__((fallthrough));
        case SHMRING_BAD_PAYLOAD_CHECKSUM:
            outcome.skipped += outcome.status == SHMRING_BAD_PAYLOAD_CHECKSUM;
            free(parser.room);
            shmring_parser_advance(&parser);
            break;
        case SHMRING_NEED_INPUT: {
            size_t fed = feed(&parser, data, size < plan.read_size ? size : plan.read_size);
            data += fed;
            size -= fed;
            break;
        }
        case SHMRING_NEED_ROOM:
            CHECK(parser.room_wanted > parser.room_size && parser.room_wanted <= plan.limit + 1);
            parser.room = realloc(parser.room, parser.room_wanted);
            parser.room_size = parser.room_wanted;
            break;
        default:
            CHECK(parser.records_before == outcome.records + outcome.skipped);
            outcome.offset = parser.record_offset;
            free(parser.room);
            free(parser.buffer);
            return outcome;
        }
    }
}

static bool same_outcome(struct outcome a, struct outcome b)
{
    return a.status == b.status && a.records == b.records && a.skipped == b.skipped && a.offset == b.offset &&
           a.digest == b.digest;
}

static void check_crc_methods_agree(uint32_t crc, const uint8_t *data, size_t size)
{
    uint32_t portable = shmring_crc32c_methods[0].extend(crc, data, size);
    for (size_t i = 1; i < shmring_crc32c_method_count; i++)
        CHECK(shmring_crc32c_methods[i].extend(crc, data, size) == portable);
}

#endif
