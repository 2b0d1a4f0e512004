// What the commands that write a bundle to a file have in common.
#ifndef TD_CLI_GET_H
#define TD_CLI_GET_H

#include "client/cli/cli.h"
#include "tensord/format.h"

// Returns whether -o names a folder.
bool td_cli_is_to_folder(const td_cli *cli);

// Gives the format that --format or -o asks for. Leaves `out_format` alone for standard output,
// where the bundle may decide.
TD_MUST_USE td_code td_cli_choose_format(const td_cli *cli, td_format *out_format, td_error *error);

#endif
