// The names of the files that devices keep. A peer's text never becomes a path unescaped.
#ifndef TD_DEVICE_FILE_NAME_H
#define TD_DEVICE_FILE_NAME_H

#include "tensor/bundle.h"

// NAME@VERSION.safetensors, where NAME is percent-encoded and, if it is long, cut and marked with
// a tilde. A link to another version's file is NAME@VERSION+KEEP+EXPIRES[+evict].safetensors, and
// an item of a queue is NAME@VERSION.item.safetensors.
typedef struct td_file_name {
  char text[248];
} td_file_name;

td_file_name td_file_name_of(const td_bundle *bundle, bool is_link);

// Makes a file name of that form from any text and number. `extension` must be no longer than the
// extension of a link.
td_file_name td_file_name_make(const char *text, uint64_t number, const char *extension);

// Returns whether a bundle's name is short enough not to be cut.
bool td_file_name_holds(const char *bundle_name);

// What a file's name tells of its bundle.
typedef struct td_file_facts {
  td_file_name name; // If NAME was cut, the whole file name stands in for it.
  uint64_t version;
  bool is_item;
  bool is_link; // The members below are known only for a link.
  bool is_evictable;
  uint32_t keep;
  uint64_t expires;
} td_file_facts;

// Returns false if `text` is not the name of a bundle's file.
bool td_file_name_parse(const char *text, td_file_facts *out_facts);

#endif
