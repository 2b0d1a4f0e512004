// A sorted table in LevelDB's format. The index of a TensorFlow checkpoint is such a table.
#ifndef TD_FORMAT_CHECKPOINT_TABLE_H
#define TD_FORMAT_CHECKPOINT_TABLE_H

#include "base/bytes.h"
#include "base/memory/arena.h"

enum {
  TD_MAX_TABLE_SIZE = 256 << 20, // Limits the file, its uncompressed blocks, and its expanded keys.
  TD_MAX_TABLE_ROWS = 4 << 20,
};

typedef struct td_row {
  td_span key;
  td_span value;
} td_row;

// Adds the rows of a whole file to `rows`, an array that must be empty. The keys are in the arena,
// and the values point into the file, or into the arena if Snappy had compressed them. Fails with
// TD_DATA_LOSS if any byte of the file is wrong.
TD_MUST_USE td_code td_table_decode(td_span file, td_arena *arena, td_bytes *rows, td_error *error);

// Fills `file`, which must be empty. The keys must be in strictly rising order.
TD_MUST_USE td_code td_table_encode(const td_row *rows, size_t count, td_bytes *file,
                                    td_error *error);

// Returns NULL if no row has the key.
const td_row *td_table_find(const td_row *rows, size_t count, td_span key);

#endif
