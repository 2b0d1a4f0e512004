#include "wire/grpc.h"

#include <ctype.h>
#define ZLIB_CONST
#include <zlib.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"

enum { MAX_TIMEOUT_DIGITS = 8, GZIP_WRAPPER = 16, PIECE_SIZE = 64 << 10 };

bool td_grpc_is_content_type(td_span value) {
  value = td_span_take_until(&value, ';');
  return td_span_is(value, "application/grpc") || td_span_is(value, "application/grpc+proto");
}

td_code td_grpc_parse_timeout(td_span value, uint64_t *out_microseconds, td_error *error) {
  static const char units[] = {'n', 'u', 'm', 'S', 'M', 'H'};
  static const uint64_t microseconds[] = {0, 1, 1000, 1000000, 60000000, 3600000000};
  *out_microseconds = UINT64_MAX;
  if (value.size == 0) return TD_OK;
  uint64_t count = 0;
  size_t digits = 0;
  for (; digits < value.size - 1 && digits < MAX_TIMEOUT_DIGITS && isdigit(value.data[digits]);
       digits++)
    count = 10 * count + value.data[digits] - '0';
  const char *unit = memchr(units, value.data[digits], sizeof units);
  if (digits == 0 || digits + 1 != value.size || !unit)
    return td_fail(error, TD_INTERNAL, "grpc-timeout is malformed: %s", td_quote_span(value).text);
  *out_microseconds = *unit == 'n' ? count / 1000 : count * microseconds[unit - units];
  return TD_OK;
}

size_t td_grpc_encode_message(const char *text, char *out_value) {
  char *end = out_value;
  for (const uint8_t *at = (const uint8_t *)text; *at; at++) {
    // HTTP/2 allows no space at either end of a value.
    bool is_edge = end == out_value || !at[1];
    if (*at >= (is_edge ? '!' : ' ') && *at <= '~' && *at != '%') {
      *end++ = (char)*at;
      continue;
    }
    *end++ = '%';
    *end++ = "0123456789ABCDEF"[*at >> 4];
    *end++ = "0123456789ABCDEF"[*at & 15];
  }
  return (size_t)(end - out_value);
}

static int digit_value(uint8_t digit) {
  return isdigit(digit) ? digit - '0' : tolower(digit) - 'a' + 10;
}

// gRPC asks that a bad escape be left as it is.
static void decode_message(td_span value, td_error *error) {
  char text[sizeof error->message];
  size_t size = 0;
  while (value.size > 0 && size < sizeof text) {
    const uint8_t *at = value.data;
    bool is_escape = value.size >= 3 && at[0] == '%' && isxdigit(at[1]) && isxdigit(at[2]);
    int byte = is_escape ? digit_value(at[1]) << 4 | digit_value(at[2]) : at[0];
    text[size++] = (char)(byte == '\n' ? ' ' : byte);
    td_span_take(&value, is_escape ? 3 : 1);
  }
  td_escape(text, size, error->message, sizeof error->message);
}

td_code td_grpc_parse_status(td_span status, td_span message, td_error *error) {
  if (td_span_is(status, "0")) return TD_OK;
  unsigned number = 0;
  for (size_t i = 0; i < status.size && number <= TD_UNAUTHENTICATED; i++)
    number = isdigit(status.data[i]) ? 10 * number + status.data[i] - '0' : UINT8_MAX;
  if (number == TD_OK || number > TD_UNAUTHENTICATED)
    return td_fail(error, TD_UNKNOWN, "grpc-status %s is no code", td_quote_span(status).text);
  decode_message(message.size ? message : td_span_of("the peer gave no cause"), error);
  return (td_code)number;
}

td_code td_grpc_code_of_http(td_span status) {
  static const struct {
    char status[4];
    td_code code;
  } codes[] = {{"400", TD_INTERNAL},          {"401", TD_UNAUTHENTICATED},
               {"403", TD_PERMISSION_DENIED}, {"404", TD_UNIMPLEMENTED},
               {"429", TD_UNAVAILABLE},       {"502", TD_UNAVAILABLE},
               {"503", TD_UNAVAILABLE},       {"504", TD_UNAVAILABLE}};
  for (size_t i = 0; i < TD_COUNT_OF(codes); i++) {
    if (td_span_is(status, codes[i].status)) return codes[i].code;
  }
  return TD_UNKNOWN;
}

td_code td_grpc_parse_encoding(td_span value, td_grpc_encoding *out_encoding, td_error *error) {
  *out_encoding = td_span_is(value, "gzip")      ? TD_GZIP
                  : td_span_is(value, "deflate") ? TD_DEFLATE
                                                 : TD_IDENTITY;
  if (*out_encoding != TD_IDENTITY || value.size == 0 || td_span_is(value, "identity"))
    return TD_OK;
  return td_fail(error, TD_UNIMPLEMENTED, "grpc-encoding %s is not one of " TD_GRPC_ENCODINGS,
                 td_quote_span(value).text);
}

static td_code inflate_all(z_stream *stream, td_inflate_sink *sink, void *context,
                           td_error *error) {
  int status = Z_OK;
  while (status == Z_OK) {
    uint8_t piece[PIECE_SIZE];
    stream->next_out = piece;
    stream->avail_out = sizeof piece;
    status = inflate(stream, Z_NO_FLUSH);
    TD_TRY(sink(context, (td_span){piece, sizeof piece - stream->avail_out}));
  }
  if (status == Z_STREAM_END && stream->avail_in == 0) return TD_OK;
  if (status == Z_MEM_ERROR)
    return td_fail(error, TD_RESOURCE_EXHAUSTED, "out of memory to inflate");
  return td_fail(error, TD_INTERNAL, "the compressed message is malformed: %s",
                 stream->msg ? stream->msg : "it does not end where its data does");
}

td_code td_grpc_inflate(td_span message, td_grpc_encoding encoding, td_inflate_sink *sink,
                        void *context, td_error *error) {
  z_stream stream = {.next_in = message.data, .avail_in = (uInt)message.size};
  if (inflateInit2(&stream, MAX_WBITS + (encoding == TD_GZIP ? GZIP_WRAPPER : 0)) != Z_OK)
    return td_fail(error, TD_RESOURCE_EXHAUSTED, "out of memory to inflate");
  td_code code = inflate_all(&stream, sink, context, error);
  inflateEnd(&stream);
  return code;
}
