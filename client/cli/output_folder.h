// A folder that a model's loader can read: one file for a bundle's tensors, and its attachments.
#ifndef TD_CLI_OUTPUT_FOLDER_H
#define TD_CLI_OUTPUT_FOLDER_H

#include "client/cli/cli.h"
#include "client/cli/output.h"
#include "tensord/format.h"

typedef struct td_output_folder {
  const char *path;
  const td_bundle_info *info;
  const char *weights; // The path, inside the folder, of the file for the tensors.
  size_t file_count;   // Of the attachments.
  bool is_new;
} td_output_folder;

// Checks all the attachments, makes the folder if it is missing, and opens the file for the
// tensors. The metadata of `inout_contents` becomes what that file is to have. Close the file, and
// then the folder, even if this fails.
TD_MUST_USE td_code td_output_folder_open(td_output_folder *folder, td_cli *cli,
                                          const td_bundle_info *info, td_contents *inout_contents,
                                          td_output_file *out_file, td_error *error);

// Writes the attachments. The file for the tensors must have been committed and closed.
TD_MUST_USE td_code td_output_folder_finish(td_output_folder *folder, td_cli *cli, td_error *error);

// Removes a new folder in which nothing has been written.
void td_output_folder_close(td_output_folder *folder);

#endif
