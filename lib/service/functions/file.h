// The files that keep registered functions across a restart. docs/storage.md describes them. All of
// this blocks, and one thread at a time may use a folder.
#ifndef TD_SERVICE_FUNCTIONS_FILE_H
#define TD_SERVICE_FUNCTIONS_FILE_H

#include "device/folder.h"
#include "service/functions/registered.h"

// After either of these, sync the folder. A failure has changed nothing.
TD_MUST_USE td_code td_function_file_replace(const td_folder *folder, const td_registered *function,
                                             td_error *error);
TD_MUST_USE td_code td_function_file_remove(const td_folder *folder, const char *name,
                                            td_error *error);

// For each file at start-up. It gives NULL for one that is not a function's, and deletes what a
// crash left half-written. Fails with TD_DATA_LOSS if the file is damaged.
TD_MUST_USE td_code td_function_file_load(const td_folder *folder, const char *file_name,
                                          td_runtime runtime, td_registered **out_function,
                                          td_error *error);

#endif
