#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"
#include "base/units.h"
#include "client/cli/output.h"
#include "client/cli/print.h"
#include "client/cli/progress.h"
#include "tensord/format.h"

static const struct {
  const char *name;
  td_format format;
} formats[] = {
    {"npy", TD_FORMAT_NPY}, {"safetensors", TD_FORMAT_SAFETENSORS}, {"pb", TD_FORMAT_PB}};

struct getting {
  td_client *client;
  td_bundle_info *info;
  td_output output;
  td_progress progress;
  bool has_fetch_failed;
};

static bool is_to_stdout(const td_cli *cli) {
  return strcmp(cli->output, "-") == 0;
}

// Leaves `out_format` alone for standard output, where the bundle may decide.
static td_code choose_format(const td_cli *cli, td_format *out_format, td_error *error) {
  if (!cli->format && is_to_stdout(cli)) return TD_OK;
  const char *dot = strrchr(cli->output, '.');
  const char *name = cli->format ? cli->format : dot ? dot + 1 : "";
  for (size_t i = 0; i < TD_COUNT_OF(formats); i++) {
    *out_format = formats[i].format;
    if (strcasecmp(name + (*name == '.'), formats[i].name) == 0) return TD_OK;
  }
  return td_fail(
      error, TD_INVALID_ARGUMENT,
      "%s names no format; use npy, safetensors or pb, as the extension or with --format",
      td_quote(cli->format ? cli->format : cli->output).text);
}

static td_code pull(void *context, void *data, size_t size, td_error *error) {
  struct getting *self = context;
  td_progress_add(&self->progress, size);
  td_code code = td_client_fetch_read(self->client, data, size, error);
  self->has_fetch_failed = code != TD_OK;
  return code;
}

static td_code write_file(const td_cli *cli, struct getting *self, td_format format,
                          td_error *error) {
  const td_bundle_info *info = self->info;
  td_contents contents = {info->tensors, info->count, info->metadata, info->metadata_count};
  if (!format)
    format = info->count == 1 && !*info->tensors[0].name ? TD_FORMAT_NPY : TD_FORMAT_SAFETENSORS;
  TD_TRY(td_output_open(&self->output, cli->output, error));
  self->progress = td_progress_start(cli, info->size);
  td_code code = td_file_write(self->output.fd, format, &contents, pull, self, error);
  td_progress_end(&self->progress);
  return code ? code : td_output_commit(&self->output, error);
}

static void confirm(const td_cli *cli, const td_bundle_info *info) {
  if (is_to_stdout(cli)) return;
  if (cli->json)
    td_print_json(stdout, td_bundle_json(info));
  else if (!cli->quiet)
    printf("wrote %s: %zu tensor%s, %s, version %" PRIu64 "\n", td_quote(cli->output).text,
           info->count, td_plural(info->count), td_format_size(info->size).text, info->version);
}

static td_code run(td_cli *cli, td_error *error) {
  if (td_is_empty(cli->output))
    return td_fail(error, TD_INVALID_ARGUMENT, "say where to write it, with -o FILE or -o -");
  td_format format = 0;
  td_fetch fetch;
  TD_TRY(choose_format(cli, &format, error));
  TD_TRY(td_cli_selection(cli, &fetch, error));
  TD_TRY(td_cli_connect(cli, error));
  struct getting self = {.client = cli->client};
  TD_TRY(td_client_fetch_begin(cli->client, &fetch, &self.info, error));

  td_code code = write_file(cli, &self, format, error);
  td_output_close(&self.output);
  if (code == TD_OK) confirm(cli, self.info);
  if (code && !self.has_fetch_failed)
    td_error_prefix(error, "%s",
                    is_to_stdout(cli) ? "standard output" : td_quote(cli->output).text);
  td_bundle_info_free(self.info);
  return code;
}

const td_command td_command_get = {
    .name = "get",
    .operands = "NAME[:TENSOR]... -o FILE",
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "write a bundle, or some of its tensors, to a file",
    .details =
        "Writes one whole version of a bundle to FILE, which appears complete or not at all.\n"
        "TENSOR is a name, or else an index. A .npy or .pb file holds one tensor.\n"
        "FILE may be - for standard output, which by default gets .npy for one tensor that\n"
        "has no name, and otherwise .safetensors.",
    .flags =
        (const td_flag[]){
            {"output", 'o', TD_FLAG_TEXT, "FILE", "where to write", TD_CLI_FIELD(output)},
            {"format", 'f', TD_FLAG_TEXT, "FORMAT", "npy, safetensors or pb (FILE's extension)",
             TD_CLI_FIELD(format)},
            {0},
        },
    .run = run,
};
