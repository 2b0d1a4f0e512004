#include "base/options.h"

#include <string.h>

#include "base/error.h"
#include "base/numbers.h"

td_code td_options_copy(const void *given, void *out_options, size_t size, td_error *error) {
  memset(out_options, 0, size);
  if (!given) return TD_OK;
  size_t given_size = *(const size_t *)given;
  if (given_size < sizeof given_size)
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "struct_size is not set; set it to sizeof the struct");
  memcpy(out_options, given, td_min(size, given_size));
  for (size_t i = size; i < given_size; i++) {
    if (((const char *)given)[i])
      return td_fail(error, TD_UNIMPLEMENTED,
                     "an option is set that needs a newer tensord library");
  }
  return TD_OK;
}
