// A sorted table, as LevelDB lays one out. The index of a TensorFlow checkpoint is one.
#ifndef TD_FORMAT_TABLE_H
#define TD_FORMAT_TABLE_H

#include "base/arena.h"
#include "base/bytes.h"

enum {
  TD_MAX_TABLE_SIZE = 256 << 20, // Of the file, and also of all its keys when they are spelt out.
  TD_MAX_TABLE_ROWS = 4 << 20,
};

typedef struct td_row {
  td_span key;
  td_span value;
} td_row;

// Adds the rows of a whole file to `rows`, an array that must be empty. Their keys are in the
// arena, and their values in the file. Fails with TD_DATA_LOSS if any byte of that is wrong.
TD_MUST_USE td_code td_table_decode(td_span file, td_arena *arena, td_bytes *rows, td_error *error);

// Fills `file`, which must be empty. The keys must rise.
TD_MUST_USE td_code td_table_encode(const td_row *rows, size_t count, td_bytes *file,
                                    td_error *error);

// Returns NULL if there is none.
const td_row *td_table_find(const td_row *rows, size_t count, td_span key);

#endif
