// Which files of a model's folder go with its weights.
#ifndef TD_CLI_ATTACHING_H
#define TD_CLI_ATTACHING_H

#include "client/cli/cli.h"
#include "client/cli/files.h"

// `files` has been opened from `folder` alone. Gives its metadata the folder's small files, in
// place of any attachments that it had, and warns of those that are left out.
TD_MUST_USE td_code td_attach_folder(const td_cli *cli, td_files *files, const char *folder,
                                     td_error *error);

void td_drop_attachments(td_files *files);

#endif
