#include "base/address.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/units.h"

static td_code parse_path(const char *path, td_address *address, td_error *error) {
  size_t length = strlen(path);
  if (length == 0 || length >= sizeof address->path)
    return td_fail(error, TD_INVALID_ARGUMENT, "a socket's path has 1 to %zu bytes, not %zu",
                   sizeof address->path - 1, length);
  address->is_unix = true;
  memcpy(address->path, path, length);
  return TD_OK;
}

static td_code parse_host_and_port(const char *text, td_address *address, td_error *error) {
  const char *colon = strrchr(text, ':');
  size_t length = colon ? (size_t)(colon - text) : 0;
  bool bracketed = length > 2 && text[0] == '[' && text[length - 1] == ']';
  if (length == 0 || length >= sizeof address->host || (!bracketed && memchr(text, ':', length)))
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "write HOST:PORT, [V6]:PORT, tls:HOST:PORT or unix:PATH");
  memcpy(address->host, bracketed ? text + 1 : text, bracketed ? length - 2 : length);

  uint64_t port;
  if (td_parse_count(colon + 1, 0, UINT16_MAX, &port, error))
    return td_wrap(error, TD_INVALID_ARGUMENT, "the port");
  snprintf(address->port, sizeof address->port, "%hu", (unsigned short)port);
  return TD_OK;
}

td_code td_address_parse(const char *text, td_address *out_address, td_error *error) {
  *out_address = (td_address){.is_tls = td_starts_with(text, "tls:")};
  td_code code;
  if (td_starts_with(text, "unix:"))
    code = parse_path(text + 5, out_address, error);
  else
    code = parse_host_and_port(out_address->is_tls ? text + 4 : text, out_address, error);
  return code ? td_wrap(error, code, "bad address %s", td_quote(text).text) : TD_OK;
}
