#include "client/cli/get.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"
#include "client/cli/base.h"
#include "client/cli/output_folder.h"
#include "client/cli/paths.h"
#include "client/cli/print.h"
#include "client/cli/progress.h"
#include "client/cli/ties.h"
#include "format/safetensors/header.h"
#include "tensor/ties.h"
#include "tensor/view.h"
#include "tensord/format.h"

enum { MAX_ATTEMPTS = 10 }; // Of a get whose version goes while the connection is down.

static const struct {
  const char *name;
  td_format format;
} formats[] = {{"npy", TD_FORMAT_NPY},
               {"npz", TD_FORMAT_NPZ},
               {"safetensors", TD_FORMAT_SAFETENSORS},
               {"pb", TD_FORMAT_PB}};

struct getting {
  td_client *client;
  td_bundle_info *info;
  td_untying untying;
  td_output_folder folder;
  td_output_file output;
  td_progress progress;
  td_format format;
  bool has_dropped_metadata;
  bool has_fetch_failed;
};

static bool is_to_stdout(const td_cli *cli) {
  return strcmp(cli->output, "-") == 0;
}

bool td_cli_is_to_folder(const td_cli *cli) {
  return td_ends_with(cli->output, "/") || td_is_folder(cli->output);
}

td_code td_cli_choose_format(const td_cli *cli, td_format *out_format, td_error *error) {
  if (!cli->format && is_to_stdout(cli)) return TD_OK;
  if (td_cli_is_to_folder(cli)) {
    *out_format = TD_FORMAT_SAFETENSORS;
    if (!cli->format || strcasecmp(cli->format, "safetensors") == 0) return TD_OK;
    return td_fail(error, TD_INVALID_ARGUMENT, "a folder's tensors can be only safetensors");
  }
  const char *dot = strrchr(cli->output, '.');
  const char *name = cli->format ? cli->format : dot ? dot + 1 : "";
  for (size_t i = 0; i < TD_COUNT_OF(formats); i++) {
    *out_format = formats[i].format;
    if (strcasecmp(name + (*name == '.'), formats[i].name) == 0) return TD_OK;
  }
  return td_fail(
      error, TD_INVALID_ARGUMENT,
      "%s names no format; use npy, npz, safetensors or pb, as the extension or with --format, "
      "or end a folder's name with /",
      td_quote(cli->format ? cli->format : cli->output).text);
}

static td_code pull(void *context, void *data, size_t size, td_error *error) {
  struct getting *self = context;
  td_progress_add(&self->progress, size);
  td_code code = td_client_fetch_read(self->client, data, size, error);
  self->has_fetch_failed = code != TD_OK;
  return code;
}

static bool keeps_metadata(td_format format) {
  return format == TD_FORMAT_SAFETENSORS;
}

// In a file of chosen tensors, a tie would give a later send a name that nobody chose.
static td_code drop_ties(td_arena *arena, td_contents *contents, td_error *error) {
  td_metadata *kept = td_arena_allocate(arena, contents->metadata_count, sizeof *kept, error);
  if (!kept) return TD_RESOURCE_EXHAUSTED;
  size_t count = 0;
  for (size_t i = 0; i < contents->metadata_count; i++) {
    if (!td_tie_parse(contents->metadata[i], &(td_tie){0})) kept[count++] = contents->metadata[i];
  }
  contents->metadata = kept;
  contents->metadata_count = count;
  return TD_OK;
}

// A tensor that has no name, and was chosen by its index, is written under that index.
static td_code describe_file(td_cli *cli, struct getting *self, const td_fetch *fetch,
                             td_format *format, td_contents *out_contents, td_error *error) {
  const td_bundle_info *info = self->info;
  td_contents stored = {info->tensors, info->count, info->metadata, info->metadata_count};
  if (fetch->tensor_count + fetch->box_count > 0) TD_TRY(drop_ties(&cli->arena, &stored, error));
  TD_TRY(td_untying_init(&self->untying, &stored, pull, self, &cli->arena, error));
  size_t metadata_count = cli->no_metadata ? 0 : stored.metadata_count;
  bool is_bare_array = info->count == 1 && !*info->tensors[0].name && metadata_count == 0;
  if (!*format)
    *format = is_bare_array && td_file_check(TD_FORMAT_NPY, &stored, NULL) == TD_OK
                  ? TD_FORMAT_NPY
                  : TD_FORMAT_SAFETENSORS;
  if (fetch->take && metadata_count > 0 && !keeps_metadata(*format))
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "the bundle's metadata would be lost, since only .safetensors holds it; use "
                   "that format, or give --no-metadata");
  *out_contents = self->untying.contents;
  out_contents->metadata_count = metadata_count;
  if (fetch->tensor_count + fetch->box_count != info->count) return TD_OK;
  td_view *views = td_arena_copy(&cli->arena, info->tensors, info->count * sizeof *views, error);
  if (!views) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < info->count; i++) {
    if (!*views[i].name) views[i].name = td_cli_tensor_key(fetch, i);
  }
  out_contents->tensors = views;
  return TD_OK;
}

static td_code blame_output(const td_cli *cli, td_code code, td_error *error) {
  if (code == TD_OK) return TD_OK;
  return td_wrap(error, code, "%s",
                 is_to_stdout(cli) ? "standard output" : td_quote(cli->output).text);
}

static td_code get(td_cli *cli, struct getting *self, const td_fetch *fetch, td_format format,
                   td_error *error) {
  // A folder's file cannot be opened yet, since the bundle gives its name.
  bool is_folder = td_cli_is_to_folder(cli);
  if (!is_folder)
    TD_TRY(blame_output(cli, td_output_file_open(&self->output, cli->output, error), error));
  TD_TRY(td_client_fetch_begin(cli->client, fetch, &self->info, error));
  td_contents contents;
  TD_TRY(describe_file(cli, self, fetch, &format, &contents, error));
  if (is_folder)
    TD_TRY(blame_output(
        cli, td_output_folder_open(&self->folder, cli, self->info, &contents, &self->output, error),
        error));
  self->format = format;
  self->has_dropped_metadata = contents.metadata_count > 0 && !keeps_metadata(format);
  self->progress = td_progress_start(cli, self->info->size);
  td_code code =
      td_file_write(self->output.fd, format, &contents, td_untying_pull, &self->untying, error);
  td_progress_end(&self->progress);
  if (self->has_fetch_failed) return code;
  if (code == TD_OK) code = td_output_file_commit(&self->output, error);
  td_output_file_close(&self->output);
  if (code == TD_OK && is_folder) code = td_output_folder_finish(&self->folder, cli, error);
  return blame_output(cli, code, error);
}

// The bundle is removed only once its file is on the disk.
static td_code end_take(const struct getting *self, td_code code, td_error *error) {
  if (code) {
    td_client_abandon_take(self->client);
    return self->info && !self->has_fetch_failed ? td_wrap(error, code, "the bundle was not taken")
                                                 : code;
  }
  code = td_client_confirm_take(self->client, error);
  return code ? td_wrap(error, code, "the file was written, but the take was not confirmed")
              : TD_OK;
}

// A file that has no name yet can start again with another version. A pipe cannot.
static td_code get_some_version(td_cli *cli, struct getting *self, const td_fetch *fetch,
                                td_format format, td_error *error) {
  for (int attempt = 1;; attempt++) {
    *self = (struct getting){.client = cli->client, .output.fd = -1};
    td_code code = get(cli, self, fetch, format, error);
    td_output_file_close(&self->output);
    td_output_folder_close(&self->folder);
    td_untying_fini(&self->untying);
    if (code != TD_ABORTED || !self->has_fetch_failed || self->output.is_direct ||
        attempt == MAX_ATTEMPTS)
      return code;
    td_bundle_info_free(self->info);
  }
}

// Says what the file lacks, and what of it only tensord can read.
static void warn_of_limits(td_cli *cli, const struct getting *self) {
  const td_bundle_info *info = self->info;
  if (self->has_dropped_metadata)
    td_cli_warn(cli, "the bundle's metadata was left out, since only .safetensors holds it");
  if (self->format == TD_FORMAT_PB && info->size > INT32_MAX)
    td_cli_warn(cli, "TensorFlow reads no .pb of 2 GiB or more, though tensorctl does");
  for (size_t i = 0; self->format == TD_FORMAT_SAFETENSORS && i < info->count; i++) {
    const td_view *view = &info->tensors[i];
    if (td_safetensors_holds(view)) continue;
    td_cli_warn(cli,
                "safetensors has no %s, so other programs will see %s, and any like it, as bytes",
                td_view_type_text(view).text, td_tensor_label(view->name, i).text);
    return;
  }
}

static void confirm(const td_cli *cli, const struct getting *self) {
  const td_bundle_info *info = self->info;
  if (cli->json) {
    json_t *object = td_bundle_json(info);
    td_cli_add_traffic_json(cli, object);
    td_print_json(stdout, object);
  } else if (!cli->quiet) {
    printf("wrote %s: %s, %s, version %" PRIu64 "\n", td_quote(cli->output).text,
           td_count_text(info->count, self->folder.file_count).text,
           td_cli_traffic_text(cli, info->size).text, info->version);
  }
}

static td_code get_against(td_cli *cli, td_files *base, td_error *error) {
  if (td_is_empty(cli->output))
    return td_fail(error, TD_INVALID_ARGUMENT, "say where to write it, with -o FILE or -o -");
  td_format format = 0;
  td_fetch fetch;
  TD_TRY(td_cli_choose_format(cli, &format, error));
  TD_TRY(td_cli_selection(cli, &fetch, error));
  fetch.take = fetch.caller_confirms = cli->take;
  fetch.newer_than = cli->newer_than;
  fetch.wait_ms = cli->wait || cli->newer_than ? td_cli_wait_limit(cli) : 0;
  TD_TRY(td_base_open(base, cli, error));
  TD_TRY(td_cli_connect(cli, error));
  TD_TRY(td_base_give_to_fetch(base, cli, &fetch, error));

  struct getting self;
  td_code code = get_some_version(cli, &self, &fetch, format, error);
  if (cli->take) code = end_take(&self, code, error);
  if (code == TD_OK) warn_of_limits(cli, &self);
  if (code == TD_OK && !self.output.is_stdout) confirm(cli, &self);
  td_bundle_info_free(self.info);
  return code;
}

static td_code run(td_cli *cli, td_error *error) {
  td_files base = {0};
  td_code code = get_against(cli, &base, error);
  td_base_close(&base);
  return code;
}

const td_command td_command_get = {
    .name = "get",
    .operands = "NAME[:TENSOR]... -o FILE",
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "write a bundle, or some of its tensors, to a file or a folder",
    .details =
        "Writes one whole version of a bundle to FILE, which appears complete or not at all,\n"
        "and is on the disk when the command ends. Only .safetensors holds metadata, and any\n"
        "bundle so that send gives it back unchanged.\n"
        "TENSOR is a name, or else an index. A .npy or .pb file holds one tensor.\n"
        "FILE may be - for standard output, which by default gets .npy for one tensor that\n"
        "has no name, no metadata and a dtype of numpy's, and otherwise .safetensors.\n"
        "FILE may also be a folder, or end with /. That gets a .safetensors file and the\n"
        "bundle's files, such as config.json, for from_pretrained.",
    .flags =
        (const td_flag[]){
            {"output", 'o', TD_FLAG_TEXT, "FILE", "where to write", TD_CLI_FIELD(output)},
            {"format", 'f', TD_FLAG_TEXT, "FORMAT",
             "npy, npz, safetensors or pb (FILE's extension)", TD_CLI_FIELD(format)},
            {"rows", 0, TD_FLAG_TEXT, "FIRST:END", "only these rows of one tensor, such as 10:20",
             TD_CLI_FIELD(rows)},
            {"box", 0, TD_FLAG_TEXT, "RANGE,...",
             "only this box of each tensor, such as 10:20,:,:64", TD_CLI_FIELD(box)},
            {"at", 0, TD_FLAG_COUNT, "VERSION", "this kept version, rather than the current one",
             TD_CLI_FIELD(kept_version), .least = 1},
            {"wait", 'w', TD_FLAG_SWITCH, NULL,
             "wait until the bundle exists, for at most --timeout", TD_CLI_FIELD(wait)},
            {"newer-than", 0, TD_FLAG_COUNT, "VERSION", "wait for a version above this",
             TD_CLI_FIELD(newer_than)},
            {"take", 0, TD_FLAG_SWITCH, NULL, "remove it once FILE is written; one taker gets it",
             TD_CLI_FIELD(take)},
            {"no-metadata", 0, TD_FLAG_SWITCH, NULL, "leave the bundle's metadata out",
             TD_CLI_FIELD(no_metadata)},
            {"base", 0, TD_FLAG_LIST, "FILE", "get only the changes since this; may be repeated",
             TD_CLI_FIELD(base)},
            {0},
        },
    .run = run,
};
