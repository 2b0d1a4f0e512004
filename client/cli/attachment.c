#include "client/cli/attachment.h"

#define ZLIB_CONST

#include <limits.h>
#include <resolv.h>
#include <zlib.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/units.h"

#define KEY_PREFIX "file:"
#define VALUE_PREFIX "gzip,"
#define TENSORS "tensors"

enum { GZIP_WINDOW = 16 + MAX_WBITS, MEMORY_LEVEL = 8, LONGEST_PATH = 1024 };

bool td_attachment_parse(td_metadata entry, td_attachment *out_attachment) {
  bool is_packed = td_starts_with(entry.value, VALUE_PREFIX);
  if (!td_starts_with(entry.key, KEY_PREFIX) || !(is_packed || strcmp(entry.value, TENSORS) == 0))
    return false;
  *out_attachment = (td_attachment){entry.key + strlen(KEY_PREFIX),
                                    is_packed ? entry.value + strlen(VALUE_PREFIX) : NULL};
  return true;
}

static bool is_printable(const char *text, size_t size) {
  for (size_t at = 0, taken; at < size; at += taken) {
    uint32_t character;
    taken = td_utf8_decode(text + at, size - at, &character);
    if (taken == 0 || td_is_control(character)) return false;
  }
  return true;
}

td_code td_attachment_check_path(const char *path, td_error *error) {
  bool is_valid = strlen(path) <= LONGEST_PATH && is_printable(path, strlen(path));
  for (const char *part = path; is_valid; part++) {
    size_t size = strcspn(part, "/");
    is_valid = size > 0 && size <= NAME_MAX && *part != '.';
    part += size;
    if (is_valid && !*part) return TD_OK;
  }
  return td_fail(error, TD_INVALID_ARGUMENT,
                 "its path must be relative, with no part that is empty, starts with a dot, is too "
                 "long or cannot be printed");
}

static td_code fail_memory(td_error *error) {
  return td_fail(error, TD_RESOURCE_EXHAUSTED, "out of memory for zlib");
}

static td_code compress_whole(td_span content, td_bytes *gzip, td_error *error) {
  z_stream stream = {.next_in = content.data, .avail_in = (uInt)content.size};
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW, MEMORY_LEVEL,
                   Z_DEFAULT_STRATEGY) != Z_OK)
    return fail_memory(error);
  stream.avail_out = (uInt)deflateBound(&stream, content.size);
  td_code code = td_bytes_reserve(gzip, stream.avail_out, error);
  stream.next_out = gzip->data;
  if (code == TD_OK && deflate(&stream, Z_FINISH) != Z_STREAM_END)
    code = td_fail(error, TD_INTERNAL, "zlib needs more room than it asked for");
  gzip->size = stream.total_out;
  deflateEnd(&stream);
  return code;
}

static const char *encode(const td_bytes *gzip, td_arena *arena, td_error *error) {
  size_t capacity = (gzip->size + 2) / 3 * 4 + 1;
  char *value = td_arena_allocate(arena, strlen(VALUE_PREFIX) + capacity, 1, error);
  if (value) b64_ntop(gzip->data, gzip->size, stpcpy(value, VALUE_PREFIX), capacity);
  return value;
}

td_code td_attachment_pack(const char *path, const td_span *content, td_arena *arena,
                           td_metadata *out_entry, td_error *error) {
  TD_TRY(td_attachment_check_path(path, error));
  char *key = td_arena_allocate(arena, sizeof KEY_PREFIX + strlen(path), 1, error);
  if (!key) return TD_RESOURCE_EXHAUSTED;
  stpcpy(stpcpy(key, KEY_PREFIX), path);
  *out_entry = (td_metadata){key, TENSORS};
  if (!content) return TD_OK;
  td_bytes gzip = {0};
  td_code code = compress_whole(*content, &gzip, error);
  if (code == TD_OK && !(out_entry->value = encode(&gzip, arena, error)))
    code = TD_RESOURCE_EXHAUSTED;
  td_bytes_fini(&gzip);
  return code;
}

static td_code inflate_to(z_stream *stream, int fd, uint64_t *room, td_error *error) {
  for (int status = Z_OK; status != Z_STREAM_END;) {
    uint8_t piece[64 << 10];
    stream->next_out = piece;
    stream->avail_out = sizeof piece;
    status = inflate(stream, Z_NO_FLUSH);
    stream->next_out = NULL;
    if (status == Z_MEM_ERROR) return fail_memory(error);
    if (status != Z_OK && (status != Z_STREAM_END || stream->avail_in > 0))
      return td_fail(error, TD_INVALID_ARGUMENT, "its content is not one whole gzip stream");
    size_t size = sizeof piece - stream->avail_out;
    if (size > *room)
      return td_fail(error, TD_INVALID_ARGUMENT, "the bundle's files have more than %s",
                     td_format_size(TD_MAX_ATTACHED_SIZE).text);
    *room -= size;
    if (fd >= 0) TD_TRY(td_write_fully(fd, TD_CURRENT_POSITION, piece, size, error));
  }
  return TD_OK;
}

static td_code unpack(const char *packed, td_bytes *gzip, int fd, uint64_t *room, td_error *error) {
  TD_TRY(td_bytes_reserve(gzip, strlen(packed) + 1, error));
  int size = b64_pton(packed, gzip->data, gzip->capacity);
  if (size < 0) return td_fail(error, TD_INVALID_ARGUMENT, "its content is not base64");
  z_stream stream = {.next_in = gzip->data, .avail_in = (uInt)size};
  if (inflateInit2(&stream, GZIP_WINDOW) != Z_OK) return fail_memory(error);
  td_code code = inflate_to(&stream, fd, room, error);
  inflateEnd(&stream);
  return code;
}

td_code td_attachment_unpack(td_attachment attachment, int fd, uint64_t *inout_room,
                             td_error *error) {
  td_bytes gzip = {0};
  td_code code = unpack(attachment.packed, &gzip, fd, inout_room, error);
  td_bytes_fini(&gzip);
  return code;
}
