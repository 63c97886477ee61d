/* Splits one stream of bytes into records. The parser neither reads nor allocates: it asks its
 * caller to, so a read may be short, fail or be interrupted without losing its place.
 *
 * A record that lies whole in the buffer is returned where it is. Any other is assembled in
 * "room" that the caller provides, and the rest of its payload is read straight into that room. */
#ifndef SHMRING_PARSER_H
#define SHMRING_PARSER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

enum shmring_format { SHMRING_TFRECORD, SHMRING_RECORDIO, SHMRING_RECORDIO_MXNET, SHMRING_TEXT_LINE };

/* Every status but the first repeats until the caller has done what it asks. */
enum shmring_parse_status {
    SHMRING_RECORD,     /* `size` bytes at `record`, valid until the next read */
    SHMRING_ASSEMBLED,  /* `size` bytes in the room: take it, then call shmring_parser_advance */
    SHMRING_NEED_INPUT, /* read into shmring_parser_targets, then call shmring_parser_received */
    SHMRING_NEED_ROOM,  /* grow `room` to `room_wanted` bytes, keeping its contents; set `room_size` */
    SHMRING_END,
    SHMRING_GZIP,                 /* the stream, whose first `end` bytes are in `buffer`, is compressed */
    SHMRING_BAD_PAYLOAD_CHECKSUM, /* shmring_parser_advance skips the record; the rest are final */
    SHMRING_BAD_LENGTH_CHECKSUM,
    SHMRING_BAD_MAGIC,
    SHMRING_BAD_PART_ORDER,
    SHMRING_TRUNCATED,
    SHMRING_TOO_LONG,
    SHMRING_WIDE_TEXT, /* UTF-16 or UTF-32 */
    SHMRING_CR_TEXT,   /* CR alone ends the lines */
};

enum shmring_parse_step {
    SHMRING_AT_START,
    SHMRING_AT_RECORD,
    SHMRING_AT_LATER_PART,
    SHMRING_IN_PAYLOAD,
    SHMRING_AT_TRAILER,
    SHMRING_IN_LINE,
    SHMRING_AT_ASSEMBLED,
};

enum { SHMRING_MIN_BUFFER = 16 };

struct shmring_parser {
    enum shmring_format format;
    enum shmring_parse_step step;
    size_t limit; /* of a record's size */

    uint8_t *buffer;
    size_t buffer_size;
    size_t begin, end; /* the bytes not parsed yet */
    uint64_t received;
    bool at_eof;

    const uint8_t *record;
    size_t size;
    uint8_t *room;
    size_t room_size, room_wanted;

    /* The part being assembled. A TFRecord has a single part. */
    size_t payload_size, payload_missing, trailer_size;
    bool is_last_part;
    uint32_t crc;

    /* Where the record in progress, or at fault, stands in the stream. */
    uint64_t records_before, record_offset;
};

/* `buffer_size` is at least SHMRING_MIN_BUFFER, and `limit` at most SIZE_MAX / 4. */
void shmring_parser_init(struct shmring_parser *parser, enum shmring_format format, size_t limit, uint8_t *buffer,
                         size_t buffer_size);

enum shmring_parse_status shmring_parser_next(struct shmring_parser *parser);

/* Leaves the assembled record behind and forgets its room. */
void shmring_parser_advance(struct shmring_parser *parser);

/* Says where the next bytes go, as for readv. Either target may be empty, but not both. */
void shmring_parser_targets(struct shmring_parser *parser, struct iovec targets[2]);

/* Accounts for `count` bytes written to the targets. Zero ends the stream. */
void shmring_parser_received(struct shmring_parser *parser, size_t count);

#endif
