// The names of the files that devices keep. A peer's text never becomes a path unescaped.
#ifndef TD_DEVICE_FILE_NAME_H
#define TD_DEVICE_FILE_NAME_H

#include <stdbool.h>
#include <stdint.h>

// NAME@VERSION.safetensors, where NAME is percent-encoded and, if it is long, cut and marked with
// ~.
typedef struct td_file_name {
  char text[224];
} td_file_name;

td_file_name td_file_name_of(const char *bundle_name, uint64_t version);

// The same for any text and number, with another extension that is no longer.
td_file_name td_file_name_make(const char *text, uint64_t number, const char *extension);

// Returns false if this is no such name. If NAME was cut, the whole file name stands in for it.
bool td_file_name_parse(const char *text, td_file_name *out_bundle_name, uint64_t *out_version);

#endif
