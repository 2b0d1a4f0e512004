#include "client/lib/settings.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/options.h"
#include "base/text.h"
#include "client/lib/coding.h"
#include "client/lib/default_address.h"

enum { DEFAULT_KEEPALIVE_MS = 30000, LARGEST_TOKEN_FILE = 4096 };

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static const struct {
  size_t offset;
  const char *variable; // The environment variable that has the default.
} texts[] = {
    {offsetof(td_client_options, address), "TENSORD_ADDR"},
    {offsetof(td_client_options, token_file), "TENSORD_TOKEN_FILE"},
    {offsetof(td_client_options, tls_ca_file), "TENSORD_TLS_CA"},
    {offsetof(td_client_options, tls_cert_file), "TENSORD_TLS_CERT"},
    {offsetof(td_client_options, tls_key_file), "TENSORD_TLS_KEY"},
    {offsetof(td_client_options, tls_server_name), NULL},
    {offsetof(td_client_options, client_name), "TENSORD_CLIENT_NAME"},
};

static td_code keep_texts(td_client_settings *settings, td_error *error) {
  for (size_t i = 0; i < TD_COUNT_OF(texts); i++) {
    const char **field = (const char **)((char *)&settings->options + texts[i].offset);
    const char *text =
        td_is_empty(*field) && texts[i].variable ? secure_getenv(texts[i].variable) : *field;
    *field = NULL;
    if (td_is_empty(text)) continue;
    *field = td_arena_copy(&settings->arena, text, strlen(text), error);
    if (!*field) return TD_RESOURCE_EXHAUSTED;
  }
  return TD_OK;
}

// The message shows nothing of the text, which may be a secret with one slip in it.
static td_code keep_token(td_client_settings *settings, const char *text, size_t size,
                          td_error *error) {
  bool is_token = size >= TD_LEAST_TOKEN_SIZE && size <= TD_MAX_TOKEN_SIZE;
  for (size_t i = 0; is_token && i < size; i++)
    is_token = text[i] > ' ' && text[i] <= '~';
  if (!is_token)
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "give the token alone: %d to %d visible ASCII characters, with no space",
                   TD_LEAST_TOKEN_SIZE, TD_MAX_TOKEN_SIZE);
  memcpy(settings->token, text, size);
  settings->token[size] = '\0';
  return TD_OK;
}

static bool asks_for_tls(const td_client_options *options) {
  return !td_is_empty(options->tls_ca_file) || !td_is_empty(options->tls_cert_file) ||
         !td_is_empty(options->tls_key_file) || !td_is_empty(options->tls_server_name);
}

static td_code settle_address(td_client_settings *settings, bool needs_tls, td_error *error) {
  td_client_options *options = &settings->options;
  bool is_given = options->address;
  if (!is_given) options->address = td_default_address();
  TD_TRY(td_address_parse(options->address, &settings->address, error));
  settings->is_on_default_port = !is_given && !settings->address.is_unix;
  if (needs_tls && !settings->address.is_tls)
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "a TLS option is set, but %s is cleartext; write tls:HOST:PORT",
                   td_quote(options->address).text);
  if (settings->address.is_tls && options->tls_key_file && !options->tls_cert_file)
    return td_fail(error, TD_INVALID_ARGUMENT, "a TLS key is given without its certificate");
  return TD_OK;
}

static const char *const encoding_names[] = {[TD_ENCODING_AUTO] = "auto",
                                             [TD_ENCODING_PLAIN] = "plain",
                                             [TD_ENCODING_DELTA] = "delta",
                                             [TD_ENCODING_COMPRESS] = "compress"};

static td_code read_default_encoding(td_encoding *out_encoding, td_error *error) {
  const char *text = secure_getenv("TENSORD_ENCODING");
  for (*out_encoding = TD_ENCODING_AUTO; *out_encoding <= TD_ENCODING_COMPRESS; ++*out_encoding) {
    if (td_is_empty(text) || strcmp(text, encoding_names[*out_encoding]) == 0) return TD_OK;
  }
  return td_fail(error, TD_INVALID_ARGUMENT,
                 "TENSORD_ENCODING is %s; set it to auto, plain, delta or compress",
                 td_quote(text).text);
}

static td_code settle_encoding(td_encoding *encoding, td_error *error) {
  if (*encoding == TD_ENCODING_DEFAULT) TD_TRY(read_default_encoding(encoding, error));
  if ((unsigned)*encoding > TD_ENCODING_COMPRESS)
    return td_fail(error, TD_INVALID_ARGUMENT, "the encoding %d is no td_encoding", (int)*encoding);
  if (td_coding_is_available()) return TD_OK;
  if (*encoding == TD_ENCODING_AUTO) *encoding = TD_ENCODING_PLAIN;
  if (*encoding == TD_ENCODING_PLAIN) return TD_OK;
  return td_fail(error, TD_UNIMPLEMENTED,
                 "the encoding is %s, but this tensord client library was built without libzstd",
                 encoding_names[*encoding]);
}

static td_code check_client_name(const char *name, td_error *error) {
  if (!name || (strlen(name) <= TD_MAX_CLIENT_NAME_SIZE && td_is_utf8(name, strlen(name))))
    return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT,
                 "a client's name is at most %d bytes of UTF-8, which %s is not",
                 TD_MAX_CLIENT_NAME_SIZE, td_quote(name).text);
}

td_code td_client_settings_init(td_client_settings *settings, const td_client_options *given,
                                td_error *error) {
  td_client_options *options = &settings->options;
  TD_TRY(td_options_copy(given, options, sizeof *options, error));
  bool needs_tls = asks_for_tls(options); // The environment's files may be for other daemons.
  TD_TRY(keep_texts(settings, error));
  TD_TRY(settle_address(settings, needs_tls, error));
  TD_TRY(settle_encoding(&options->encoding, error));
  TD_TRY(check_client_name(options->client_name, error));
  if (options->keepalive_ms == 0) options->keepalive_ms = DEFAULT_KEEPALIVE_MS;
  const char *token = options->token;
  options->token = NULL;
  if (td_is_empty(token)) return TD_OK;
  options->token_file = NULL;
  return keep_token(settings, token, strlen(token), error);
}

void td_client_settings_fini(td_client_settings *settings) {
  explicit_bzero(settings->token, sizeof settings->token);
  td_arena_fini(&settings->arena);
}

static bool is_space(char character) {
  return character == ' ' || (character >= '\t' && character <= '\r');
}

static td_code read_token(td_client_settings *settings, FILE *file, td_error *error) {
  char text[LARGEST_TOKEN_FILE + 1] = "";
  setvbuf(file, NULL, _IONBF, 0); // A buffer would keep a copy.
  size_t end = fread(text, 1, LARGEST_TOKEN_FILE, file);
  size_t start = td_starts_with(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
  while (start < end && is_space(text[start]))
    start++;
  while (start < end && is_space(text[end - 1]))
    end--;
  td_code code = ferror(file) ? td_fail(error, TD_INVALID_ARGUMENT, "%s", strerror(errno))
                              : keep_token(settings, text + start, end - start, error);
  explicit_bzero(text, sizeof text);
  return code;
}

td_code td_client_settings_read_token(td_client_settings *settings, td_error *error) {
  const char *path = settings->options.token_file;
  if (!path) return TD_OK;
  FILE *file = fopen(path, "re");
  // TD_NOT_FOUND, from a call that reconnects, would be taken for a missing bundle.
  td_code code = file ? read_token(settings, file, error)
                      : td_fail(error, TD_INVALID_ARGUMENT, "%s", strerror(errno));
  if (file) fclose(file);
  if (*settings->token) return TD_OK;
  return td_wrap(error, code, "the token file %s", td_quote(path).text);
}
