#include "service/clients/notes.h"

#include "base/error.h"
#include "base/text.h"

td_code td_peer_notes_set_name(td_peer_notes *notes, td_span name, td_error *error) {
  if (name.size > TD_MAX_CLIENT_NAME_SIZE || memchr(name.data, 0, name.size) ||
      !td_is_utf8((const char *)name.data, name.size))
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "a client's name is at most %d bytes of UTF-8 with no NUL, which %s is not",
                   TD_MAX_CLIENT_NAME_SIZE, td_quote_span(name).text);
  *(char *)mempcpy(notes->own_name, name.data, name.size) = '\0';
  return TD_OK;
}
