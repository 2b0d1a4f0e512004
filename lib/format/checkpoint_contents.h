// All the tensors of a checkpoint, each whole, to be read as those of a td_reader are.
#ifndef TD_FORMAT_CHECKPOINT_CONTENTS_H
#define TD_FORMAT_CHECKPOINT_CONTENTS_H

#include "format/checkpoint.h"
#include "tensord/format.h"

typedef struct td_checkpoint_reader td_checkpoint_reader;

// The path may be anywhere, and must outlive the result.
TD_MUST_USE td_code td_checkpoint_reader_open(const char *prefix, td_checkpoint_reader **out_reader,
                                              td_error *error);

// Accepts NULL.
void td_checkpoint_reader_close(td_checkpoint_reader *reader);

// The tensors are in the order of their keys, which are their names.
td_contents td_checkpoint_reader_contents(const td_checkpoint_reader *reader);

// Damage fails the read of a tensor's last bytes, at the latest. Strings, and tensors that were
// split other than by rows, are held in memory one at a time; the rest stream.
TD_MUST_USE td_code td_checkpoint_reader_read(td_checkpoint_reader *reader, size_t index,
                                              uint64_t offset, void *data, size_t size,
                                              td_error *error);

#endif
