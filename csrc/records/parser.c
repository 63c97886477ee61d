#include "records/parser.h"

#include <string.h>

#include "records/crc32c.h"
#include "records/little_endian.h"

#define RECORDIO_MAGIC "\x0A\x23\xD7\xCE"

enum { TFRECORD_HEADER = 12, TFRECORD_TRAILER = 4, RECORDIO_HEADER = 8, RECORDIO_MAGIC_SIZE = 4 };
enum { WHOLE_PART, FIRST_PART, MIDDLE_PART, LAST_PART };
enum {
    /* After a payload this large, expect another: read little more than its header, so that it
     * too can go straight to its room. */
    LARGE_PAYLOAD = 128 << 10,
    SHORT_READ_AHEAD = 256,
    /* Checksum what was read while it is still in the cache. */
    MAX_DIRECT_READ = 256 << 10,
};

typedef enum shmring_parse_status status;

/* Not for the caller: the step has changed, and the next one can run at once. */
#define KEEP_GOING ((status) - 1)

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

static const uint8_t *unparsed(const struct shmring_parser *parser) { return parser->buffer + parser->begin; }

static size_t available(const struct shmring_parser *parser) { return parser->end - parser->begin; }

static void start_record(struct shmring_parser *parser)
{
    parser->record_offset = parser->received - available(parser);
    parser->step = SHMRING_AT_RECORD;
}

static status need_rest_of_record(const struct shmring_parser *parser)
{
    return parser->at_eof ? SHMRING_TRUNCATED : SHMRING_NEED_INPUT;
}

static status return_in_place(struct shmring_parser *parser, size_t skip, size_t size, size_t framed_size)
{
    parser->record = unparsed(parser) + skip;
    parser->size = size;
    parser->begin += framed_size;
    parser->records_before++;
    start_record(parser);
    return SHMRING_RECORD;
}

/* Room doubles while the final size is unknown, so that many small pieces take linear time. */
static bool lacks_room(struct shmring_parser *parser, size_t more, bool is_final)
{
    size_t needed = parser->size + more;
    parser->room_wanted = is_final ? needed : smaller(2 * needed, parser->limit + 1);
    return needed > parser->room_size;
}

static void append(struct shmring_parser *parser, const void *data, size_t size)
{
    if (size)
        memcpy(parser->room + parser->size, data, size);
    parser->size += size;
}

/* TFRecord and RecordIO: a part is a header, a payload and a trailer (checksum or padding). */

struct part {
    size_t header_size, trailer_size;
    uint64_t payload_size;
    bool is_first, is_last;
};

static bool checksum_matches(uint32_t crc, const uint8_t *stored)
{
    return shmring_crc32c_mask(crc) == shmring_load32(stored);
}

static bool is_tfrecord_header(const uint8_t *header)
{
    return checksum_matches(shmring_crc32c(0, header, 8), header + 8);
}

static void count_payload(struct shmring_parser *parser, size_t count)
{
    if (count && parser->format == SHMRING_TFRECORD)
        parser->crc = shmring_crc32c(parser->crc, parser->room + parser->size, count);
    parser->size += count;
    parser->payload_missing -= count;
}

static status start_assembling(struct shmring_parser *parser, struct part part)
{
    /* MXNet's writer cuts a record at each magic number in it, and leaves that out. */
    size_t joint = !part.is_first && parser->format == SHMRING_RECORDIO_MXNET ? RECORDIO_MAGIC_SIZE : 0;
    if (part.is_first)
        parser->size = 0;
    if (part.payload_size > parser->limit || parser->size + joint + part.payload_size > parser->limit)
        return SHMRING_TOO_LONG;
    if (lacks_room(parser, joint + part.payload_size, part.is_last))
        return SHMRING_NEED_ROOM;

    append(parser, RECORDIO_MAGIC, joint);
    parser->begin += part.header_size;
    parser->payload_size = parser->payload_missing = part.payload_size;
    parser->trailer_size = part.trailer_size;
    parser->is_last_part = part.is_last;
    parser->crc = 0;
    parser->step = SHMRING_IN_PAYLOAD;
    return KEEP_GOING;
}

static inline status accept_header(struct shmring_parser *parser, struct part part)
{
    const uint8_t *payload = unparsed(parser) + part.header_size;
    size_t size = part.payload_size, framed_size = part.header_size + size + part.trailer_size;
    bool is_whole = part.is_first && part.is_last && size <= parser->limit && framed_size <= available(parser);
    if (is_whole &&
        (parser->format != SHMRING_TFRECORD || checksum_matches(shmring_crc32c(0, payload, size), payload + size)))
        return return_in_place(parser, part.header_size, size, framed_size);
    return start_assembling(parser, part);
}

static status need_header(const struct shmring_parser *parser)
{
    bool is_between_records = parser->step == SHMRING_AT_RECORD && !available(parser);
    return parser->at_eof && is_between_records ? SHMRING_END : need_rest_of_record(parser);
}

static status parse_tfrecord_header(struct shmring_parser *parser)
{
    if (available(parser) < TFRECORD_HEADER)
        return need_header(parser);
    if (!is_tfrecord_header(unparsed(parser)))
        return SHMRING_BAD_LENGTH_CHECKSUM;
    return accept_header(parser, (struct part){.header_size = TFRECORD_HEADER,
                                               .payload_size = shmring_load64(unparsed(parser)),
                                               .trailer_size = TFRECORD_TRAILER,
                                               .is_first = true,
                                               .is_last = true});
}

static status parse_recordio_header(struct shmring_parser *parser)
{
    if (available(parser) < RECORDIO_HEADER)
        return need_header(parser);
    if (memcmp(unparsed(parser), RECORDIO_MAGIC, RECORDIO_MAGIC_SIZE))
        return SHMRING_BAD_MAGIC;

    uint32_t word = shmring_load32(unparsed(parser) + RECORDIO_MAGIC_SIZE);
    uint32_t flag = word >> 29, length = word & ((1u << 29) - 1);
    struct part part = {.header_size = RECORDIO_HEADER,
                        .payload_size = length,
                        .trailer_size = -length % 4,
                        .is_first = flag == WHOLE_PART || flag == FIRST_PART,
                        .is_last = flag == WHOLE_PART || flag == LAST_PART};
    if (flag > LAST_PART || part.is_first != (parser->step == SHMRING_AT_RECORD))
        return SHMRING_BAD_PART_ORDER;
    return accept_header(parser, part);
}

static status parse_payload(struct shmring_parser *parser)
{
    size_t count = smaller(available(parser), parser->payload_missing);
    if (count)
        memcpy(parser->room + parser->size, unparsed(parser), count);
    parser->begin += count;
    count_payload(parser, count);
    if (parser->payload_missing)
        return need_rest_of_record(parser);
    parser->step = SHMRING_AT_TRAILER;
    return KEEP_GOING;
}

static void drop_trailer(struct shmring_parser *parser)
{
    parser->begin += parser->trailer_size;
    parser->trailer_size = 0;
}

static status parse_trailer(struct shmring_parser *parser)
{
    if (available(parser) < parser->trailer_size)
        return need_rest_of_record(parser);
    if (parser->format == SHMRING_TFRECORD && !checksum_matches(parser->crc, unparsed(parser)))
        return SHMRING_BAD_PAYLOAD_CHECKSUM;
    drop_trailer(parser);
    parser->step = parser->is_last_part ? SHMRING_AT_ASSEMBLED : SHMRING_AT_LATER_PART;
    return KEEP_GOING;
}

/* Text lines. */

static size_t without_final_cr(const uint8_t *line, size_t size) { return size - (size && line[size - 1] == '\r'); }

static status start_line(struct shmring_parser *parser)
{
    if (!available(parser))
        return need_header(parser);
    const uint8_t *line = unparsed(parser), *newline = memchr(line, '\n', available(parser));
    if (!newline) {
        parser->size = 0;
        parser->step = SHMRING_IN_LINE;
        return KEEP_GOING;
    }
    size_t length = (size_t)(newline - line), size = without_final_cr(line, length);
    return size > parser->limit ? SHMRING_TOO_LONG : return_in_place(parser, 0, size, length + 1);
}

static status continue_line(struct shmring_parser *parser)
{
    const uint8_t *piece = unparsed(parser), *newline = memchr(piece, '\n', available(parser));
    size_t length = newline ? (size_t)(newline - piece) : available(parser);
    if (parser->size + length > parser->limit + 1) /* one over may turn out to be a CR */
        return SHMRING_TOO_LONG;
    if (lacks_room(parser, length, newline))
        return SHMRING_NEED_ROOM;
    append(parser, piece, length);
    parser->begin += length;
    if (!newline && !parser->at_eof)
        return SHMRING_NEED_INPUT;

    size_t size = without_final_cr(parser->room, parser->size);
    if (size > parser->limit)
        return SHMRING_TOO_LONG;
    if (!newline && !parser->records_before && memchr(parser->room, '\r', size))
        return SHMRING_CR_TEXT;
    parser->size = size;
    parser->begin += newline != NULL;
    parser->step = SHMRING_AT_ASSEMBLED;
    return KEEP_GOING;
}

/* The start of a stream. */

static const struct signature {
    const char *bytes;
    size_t size;
    bool is_for_text;
    status meaning;
} signatures[] = {
    {"\x1F\x8B\x08", 3, false, SHMRING_GZIP},
    {"\xEF\xBB\xBF", 3, true, KEEP_GOING}, /* UTF-8's byte order mark, which is skipped */
    {"\xFF\xFE", 2, true, SHMRING_WIDE_TEXT},
    {"\xFE\xFF", 2, true, SHMRING_WIDE_TEXT},
    {"\0\0\xFE\xFF", 4, true, SHMRING_WIDE_TEXT},
};

/* Waits only for bytes that the first record needs too, so it never holds that record back. */
static status parse_signature(struct shmring_parser *parser)
{
    size_t seen = available(parser), count = sizeof signatures / sizeof *signatures;
    if (parser->format == SHMRING_TFRECORD) {
        /* A length can look like any signature. Its checksum tells them apart. */
        if (seen < TFRECORD_HEADER && !parser->at_eof)
            return SHMRING_NEED_INPUT;
        if (seen >= TFRECORD_HEADER && is_tfrecord_header(unparsed(parser)))
            count = 0;
    }
    for (const struct signature *signature = signatures; signature < signatures + count; signature++) {
        if (signature->is_for_text && parser->format != SHMRING_TEXT_LINE)
            continue;
        if (memcmp(unparsed(parser), signature->bytes, smaller(seen, signature->size)))
            continue;
        if (seen >= signature->size) {
            if (signature->meaning != KEEP_GOING)
                return signature->meaning;
            parser->begin += signature->size;
            break;
        }
        if (!parser->at_eof)
            return SHMRING_NEED_INPUT;
    }
    start_record(parser);
    return KEEP_GOING;
}

static status take_step(struct shmring_parser *parser)
{
    if (parser->step == SHMRING_AT_RECORD || parser->step == SHMRING_AT_LATER_PART) {
        if (parser->format == SHMRING_TEXT_LINE)
            return start_line(parser);
        if (parser->format == SHMRING_TFRECORD)
            return parse_tfrecord_header(parser);
        return parse_recordio_header(parser);
    }
    switch (parser->step) {
    case SHMRING_AT_START:
        return parse_signature(parser);
    case SHMRING_IN_PAYLOAD:
        return parse_payload(parser);
    case SHMRING_AT_TRAILER:
        return parse_trailer(parser);
    case SHMRING_IN_LINE:
        return continue_line(parser);
    default:
        return SHMRING_ASSEMBLED;
    }
}

void shmring_parser_init(struct shmring_parser *parser, enum shmring_format format, size_t limit, uint8_t *buffer,
                         size_t buffer_size)
{
    *parser = (struct shmring_parser){.step = SHMRING_AT_START, .format = format, .limit = limit};
    parser->buffer = buffer;
    parser->buffer_size = buffer_size;
}

status shmring_parser_next(struct shmring_parser *parser)
{
    status result;
    do
        result = take_step(parser);
    while (result == KEEP_GOING);
    return result;
}

void shmring_parser_advance(struct shmring_parser *parser)
{
    drop_trailer(parser); /* still there if its checksum was bad */
    parser->room = NULL;
    parser->room_size = 0;
    parser->records_before++;
    start_record(parser);
}

static size_t direct_read_size(const struct shmring_parser *parser)
{
    return smaller(parser->payload_missing, MAX_DIRECT_READ);
}

void shmring_parser_targets(struct shmring_parser *parser, struct iovec targets[2])
{
    /* Less than a header is left over. */
    memmove(parser->buffer, unparsed(parser), available(parser));
    parser->end -= parser->begin;
    parser->begin = 0;

    size_t direct = direct_read_size(parser), ahead = parser->buffer_size - parser->end;
    if (direct < parser->payload_missing)
        ahead = 0;
    else if (direct && parser->payload_size >= LARGE_PAYLOAD)
        ahead = smaller(ahead, SHORT_READ_AHEAD);
    targets[0] = (struct iovec){direct ? parser->room + parser->size : parser->buffer, direct};
    targets[1] = (struct iovec){parser->buffer + parser->end, ahead};
}

void shmring_parser_received(struct shmring_parser *parser, size_t count)
{
    size_t direct = smaller(count, direct_read_size(parser));
    count_payload(parser, direct);
    parser->end += count - direct;
    parser->received += count;
    parser->at_eof = count == 0;
}
