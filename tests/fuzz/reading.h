// Reading every tensor of a file, whatever its format.
#ifndef TD_TESTS_FUZZ_READING_H
#define TD_TESTS_FUZZ_READING_H

#include "tensord/format.h"

typedef td_code read_function(void *source, size_t index, uint64_t offset, void *data, size_t size,
                              td_error *error);

// Checks each view, and reads its data in pieces, until a read fails. A few bytes may stand for a
// huge tensor, so it gives up after the first MiB.
void read_tensors(td_contents contents, read_function *read, void *source);

#endif
