#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "client/cli/attaching.h"
#include "client/cli/attachment.h"
#include "client/cli/base.h"
#include "client/cli/hub_cache.h"
#include "client/cli/paths.h"
#include "client/cli/print.h"
#include "client/cli/progress.h"
#include "client/cli/replacing.h"
#include "tensor/names.h"

enum {
  PIECE_SIZE = 256 << 10, // A piece stays in the CPU's cache on its way to the socket.
  MAX_ATTEMPTS = 50,      // Of a send whose name others keep changing.
  DEFAULT_FOLLOWER_WAIT_MS = 5 * 60 * 1000,
};

struct sending {
  td_files files;
  td_files base;
  td_progress progress;
  void *piece;
  size_t index;   // Of the tensor that was last read.
  uint64_t start; // The size of the tensors before that one.
};

static td_code read_piece(void *context, size_t index, uint64_t offset, const void **out_data,
                          size_t *out_size, td_error *error) {
  struct sending *self = context;
  const td_view *tensors = td_files_contents(&self->files).tensors;
  if (index < self->index) self->start = self->index = 0; // The send has gone back, to resume.
  while (self->index < index)
    self->start += tensors[self->index++].size;
  *out_data = self->piece;
  *out_size = td_min(PIECE_SIZE, tensors[index].size - offset);
  self->progress.done = self->start + offset;
  td_progress_add(&self->progress, *out_size);
  return td_files_read(&self->files, index, offset, self->piece, *out_size, error);
}

static td_code choose_name(td_cli *cli, td_error *error) {
  if (cli->name) return td_check_bundle_name(cli->name, error);
  if (strcmp(cli->operands[0], "-") == 0)
    return td_fail(error, TD_INVALID_ARGUMENT, "standard input has no name; give one with --name");
  char real[PATH_MAX];
  if (td_is_folder(cli->operands[0]) && realpath(cli->operands[0], real))
    TD_TRY(td_snapshot_model(&cli->arena, real, &cli->name, error));
  if (!cli->name) cli->name = td_bundle_stem(&cli->arena, cli->operands[0], error);
  if (!cli->name) return TD_RESOURCE_EXHAUSTED;
  td_code code = td_check_bundle_name(cli->name, error);
  return code ? td_wrap(error, code, "give the bundle another name with --name") : TD_OK;
}

static td_code complete_metadata(td_cli *cli, td_files *files, td_error *error) {
  const char *first = cli->operands[0];
  if (cli->no_files)
    td_drop_attachments(files);
  else if (cli->operand_count == 1 && td_is_folder(first) && !files->has_checkpoint)
    TD_TRY(td_attach_folder(cli, files, first, error));
  const td_metadata *pairs;
  TD_TRY(td_cli_pairs(cli, "KEY=VALUE", &pairs, error));
  for (size_t i = 0; i < cli->pairs.count; i++)
    TD_TRY(td_files_set_metadata(files, pairs[i], error));
  return TD_OK;
}

static void confirm(const td_cli *cli, const td_contents *contents, uint64_t size,
                    uint64_t version) {
  size_t count = contents->count;
  size_t file_count = 0;
  for (size_t i = 0; i < contents->metadata_count; i++) {
    td_attachment file;
    file_count += td_attachment_parse(contents->metadata[i], &file) && file.packed;
  }
  if (cli->json) {
    json_t *object = td_cli_placed_json(cli, cli->name, version);
    json_object_set_new(object, "tensor_count", json_integer((json_int_t)count));
    json_object_set_new(object, "file_count", json_integer((json_int_t)file_count));
    json_object_set_new(object, "size", json_integer((json_int_t)size));
    td_cli_add_traffic_json(cli, object);
    td_print_json(stdout, object);
  } else if (!cli->quiet) {
    printf("sent %s: %s, %s, %s\n", td_quote(cli->name).text, td_count_text(count, file_count).text,
           td_cli_traffic_text(cli, size).text, td_cli_placed_text(cli, version).text);
  }
}

// If the name changes between the comparison and the send, both are done again.
static td_code send_unless_unlike(td_cli *cli, td_send *send, uint64_t *out_version,
                                  td_error *error) {
  for (int attempt = 1;; attempt++) {
    TD_TRY(td_limit_replacing(cli->client, send, error));
    td_code code = td_client_send(cli->client, send, out_version, error);
    if (code != TD_ALREADY_EXISTS && code != TD_ABORTED) return code;
    if (!send->source_can_seek || attempt == MAX_ATTEMPTS)
      return td_wrap(error, code, "the bundle changed during the send, and --name was not given");
  }
}

static td_code await_followers(const td_cli *cli, uint64_t version, td_error *error) {
  fflush(stdout); // The confirmation need not wait. A failure to write it is noticed at the exit.
  int64_t wait_ms = cli->timeout ? (int64_t)cli->timeout : DEFAULT_FOLLOWER_WAIT_MS;
  td_code code = td_client_await_followers(cli->client, cli->name, version, (uint32_t)cli->wait_for,
                                           wait_ms, error);
  if (code == TD_OK) return TD_OK;
  return td_wrap(error, code, "version %" PRIu64 " is stored, but the wait for followers failed",
                 version);
}

static td_code send_files(td_cli *cli, struct sending *self, td_error *error) {
  TD_TRY(td_base_open(&self->base, cli, error));
  TD_TRY(
      td_files_open(&self->files, (const char *const *)cli->operands, cli->operand_count, error));
  bool is_target_chosen = cli->name || cli->if_absent || cli->if_version || cli->update;
  TD_TRY(choose_name(cli, error));
  TD_TRY(complete_metadata(cli, &self->files, error));
  self->piece = td_arena_allocate(&cli->arena, PIECE_SIZE, 1, error);
  if (!self->piece) return TD_RESOURCE_EXHAUSTED;
  // If the base turns out to be wrong, the files are sent again.
  if (cli->base.count > 0) TD_TRY(td_files_make_seekable(&self->files, error));
  TD_TRY(td_cli_connect(cli, error));

  td_contents contents = td_files_contents(&self->files);
  uint64_t size = 0;
  for (size_t i = 0; i < contents.count; i++)
    size += contents.tensors[i].size;
  td_send send = {.struct_size = sizeof send,
                  .name = cli->name,
                  .device = cli->device,
                  .tensors = contents.tensors,
                  .count = contents.count,
                  .metadata = contents.metadata,
                  .metadata_count = contents.metadata_count,
                  .source = read_piece,
                  .source_context = self,
                  .if_absent = cli->if_absent,
                  .if_version = cli->if_version,
                  .ttl_ms = cli->ttl,
                  .keep = cli->keep,
                  .evictable = cli->evictable,
                  .is_update = cli->update,
                  .source_can_seek = !self->files.has_stream};
  TD_TRY(td_base_give_to_send(&self->base, cli, &send, error));
  uint64_t version;
  self->progress = td_progress_start(cli, size);
  td_code code = is_target_chosen ? td_client_send(cli->client, &send, &version, error)
                                  : send_unless_unlike(cli, &send, &version, error);
  td_progress_end(&self->progress);
  if (code) return code;
  confirm(cli, &contents, size, version);
  return cli->wait_for ? await_followers(cli, version, error) : TD_OK;
}

static td_code run(td_cli *cli, td_error *error) {
  struct sending self = {0};
  td_code code = send_files(cli, &self, error);
  td_files_fini(&self.files);
  td_base_close(&self.base);
  return code;
}

const td_command td_command_send = {
    .name = "send",
    .operands = "FILE...",
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "send files as one bundle",
    .details =
        "Sends the tensors of .npy, .npz, .safetensors and .pb (TensorProto) files as one\n"
        "bundle, which replaces any bundle of that name. Without --name or --if-version, it\n"
        "replaces only one whose tensors have the same names. A file's content tells its format.\n"
        "FILE may be - for standard input, or a model's folder or its\n"
        "model.safetensors.index.json, for all its shards. It may also be the prefix of a\n"
        "TensorFlow checkpoint, such as ckpt-7 for ckpt-7.index and its data files, or any of\n"
        "those, or a SavedModel's folder, for its variables.\n"
        "A model's folder also gives its small files, such as config.json and the tokenizer.",
    .flags =
        (const td_flag[]){
            {"name", 'n', TD_FLAG_TEXT, "NAME", "the bundle's name (the first file's stem)",
             TD_CLI_FIELD(name)},
            {"device", 'd', TD_FLAG_TEXT, "DEVICE",
             "where to place it (where the name is, or else CPU:0)", TD_CLI_FIELD(device)},
            {"if-absent", 0, TD_FLAG_SWITCH, NULL, "only if there is no bundle of that name",
             TD_CLI_FIELD(if_absent)},
            {"if-version", 0, TD_FLAG_COUNT, "VERSION", "only if the bundle is at this version",
             TD_CLI_FIELD(if_version), .least = 1},
            {"ttl", 0, TD_FLAG_DURATION, "TIME", "remove it after this long, such as 10m",
             TD_CLI_FIELD(ttl), .least = 1},
            {"keep", 0, TD_FLAG_COUNT, "N", "keep the name's last N versions from now on",
             TD_CLI_FIELD(keep), .least = 1},
            {"evictable", 0, TD_FLAG_SWITCH, NULL,
             "let the daemon remove it when a send needs its room", TD_CLI_FIELD(evictable)},
            {"update", 0, TD_FLAG_SWITCH, NULL, "replace or add these tensors, and keep the others",
             TD_CLI_FIELD(update)},
            {"metadata", 0, TD_FLAG_LIST, "KEY=VALUE", "add this entry; may be repeated",
             TD_CLI_FIELD(pairs)},
            {"no-files", 0, TD_FLAG_SWITCH, NULL, "leave out the files beside a model's weights",
             TD_CLI_FIELD(no_files)},
            {"base", 0, TD_FLAG_LIST, "FILE", "send only the changes since this; may be repeated",
             TD_CLI_FIELD(base)},
            {"wait-for", 0, TD_FLAG_COUNT, "N",
             "then wait until N followers have it (for --timeout, or 5m)", TD_CLI_FIELD(wait_for),
             .most = UINT32_MAX},
            {0},
        },
    .run = run,
};
