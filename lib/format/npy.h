// numpy's .npy files.
#ifndef TD_FORMAT_NPY_H
#define TD_FORMAT_NPY_H

#include "format/npy_header.h"
#include "format/reader.h"
#include "format/writer.h"

TD_MUST_USE td_code td_npy_load(td_reader *reader, td_error *error);
TD_MUST_USE td_code td_npy_write(const td_writer *writer, td_error *error);

#endif
