#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/numbers.h"
#include "base/units.h"
#include "client/cli/get.h"
#include "client/cli/output.h"
#include "client/cli/print.h"
#include "client/cli/ties.h"

// The writing of one item, which is in memory.
struct writing {
  const td_bundle_info *item;
  size_t index; // Of the tensor that has the next bytes.
  uint64_t offset;
  td_untying untying;
  td_output_file output;
};

static td_code pull(void *context, void *data, size_t size, td_error *error) {
  (void)error;
  struct writing *self = context;
  while (size > 0) {
    const td_view *tensor = &self->item->tensors[self->index];
    size_t piece = td_min(size, tensor->size - self->offset);
    data = mempcpy(data, (const char *)tensor->data + self->offset, piece);
    size -= piece;
    self->offset = self->offset + piece < tensor->size ? self->offset + piece : 0;
    self->index += self->offset == 0;
  }
  return TD_OK;
}

static td_code write_item(td_cli *cli, struct writing *self, const char *path, td_format format,
                          td_error *error) {
  const td_bundle_info *item = self->item;
  td_contents stored = {item->tensors, item->count, item->metadata, item->metadata_count};
  TD_TRY(td_untying_init(&self->untying, &stored, pull, self, &cli->arena, error));
  td_contents contents = self->untying.contents;
  if (cli->no_metadata) contents.metadata_count = 0;
  bool is_bare_array = item->count == 1 && !*item->tensors[0].name && !contents.metadata_count;
  if (!format) format = is_bare_array ? TD_FORMAT_NPY : TD_FORMAT_SAFETENSORS;
  if (contents.metadata_count > 0 && format != TD_FORMAT_SAFETENSORS)
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "the item's metadata would be lost, since only .safetensors holds it; use that "
                   "format, or give --no-metadata");
  TD_TRY(td_output_file_open(&self->output, path, error));
  TD_TRY(td_file_write(self->output.fd, format, &contents, td_untying_pull, &self->untying, error));
  return td_output_file_commit(&self->output, error);
}

static void report(const td_cli *cli, const td_delivery *delivery, size_t index, const char *path) {
  const td_bundle_info *item = delivery->items[index];
  if (cli->json)
    td_print_json(stdout, json_pack("{s:s, s:I, s:I, s:I, s:I, s:s?}", "queue", item->name, "id",
                                    (json_int_t)item->version, "deliveries",
                                    (json_int_t)delivery->deliveries[index], "tensor_count",
                                    (json_int_t)item->count, "size", (json_int_t)item->size, "path",
                                    td_is_utf8(path, strlen(path)) ? path : NULL));
  else if (!cli->quiet)
    printf("wrote %s: %s, %s, item %" PRIu64 "\n", td_quote(path).text,
           td_count_text(item->count, 0).text, td_format_size(item->size).text, item->version);
}

// An item is confirmed only once its file is on the disk.
static td_code write_and_confirm(td_cli *cli, const td_delivery *delivery, size_t index,
                                 td_format format, td_error *error) {
  struct writing self = {.item = delivery->items[index], .output.fd = -1};
  char in_folder[PATH_MAX + sizeof "/18446744073709551615.safetensors"];
  snprintf(in_folder, sizeof in_folder, "%.*s%s%" PRIu64 ".safetensors", PATH_MAX, cli->output,
           td_ends_with(cli->output, "/") ? "" : "/", self.item->version);
  const char *path = td_cli_is_to_folder(cli) ? in_folder : cli->output;
  td_code code = write_item(cli, &self, path, format, error);
  td_output_file_close(&self.output);
  td_untying_fini(&self.untying);
  if (code) return td_wrap(error, code, "the item stays in its queue: %s", td_quote(path).text);
  td_queue_lease one = delivery->lease;
  one.ids += index;
  one.count = 1;
  code = td_client_confirm(cli->client, &one, error);
  if (code) return td_wrap(error, code, "the file was written, but the item was not confirmed");
  if (!self.output.is_stdout) report(cli, delivery, index, path);
  return TD_OK;
}

// The exit would return the items too, but perhaps only after the caller's next pop.
static void requeue_from(const td_cli *cli, td_queue_lease lease, size_t first) {
  lease.ids += first;
  lease.count -= first;
  (void)!td_client_requeue(cli->client, &lease, NULL);
}

static td_code prepare_output(const td_cli *cli, td_format *out_format, td_error *error) {
  if (td_is_empty(cli->output))
    return td_fail(error, TD_INVALID_ARGUMENT, "say where to write it, with -o FILE or -o -");
  TD_TRY(td_cli_choose_format(cli, out_format, error));
  if (td_cli_is_to_folder(cli))
    return mkdir(cli->output, 0777) == 0 || errno == EEXIST
               ? TD_OK
               : td_fail_errno(error, errno, "cannot make %s", td_quote(cli->output).text);
  if (cli->count <= 1) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT, "several items need a folder; end -o with /");
}

static td_code run(td_cli *cli, td_error *error) {
  td_format format = 0;
  TD_TRY(prepare_output(cli, &format, error));
  TD_TRY(td_cli_connect(cli, error));
  td_pop pop = {.struct_size = sizeof pop,
                .name = cli->operands[0],
                .count = cli->count,
                .wait_ms = cli->wait ? td_cli_wait_limit(cli) : 0,
                .lease_ms = cli->lease};
  td_delivery *delivery;
  TD_TRY(td_client_pop(cli->client, &pop, &delivery, error));
  td_code code = TD_OK;
  for (size_t i = 0; code == TD_OK && i < delivery->lease.count; i++) {
    code = write_and_confirm(cli, delivery, i, format, error);
    if (code && code != TD_UNAVAILABLE && code != TD_UNKNOWN) requeue_from(cli, delivery->lease, i);
  }
  td_delivery_free(delivery);
  return code;
}

const td_command td_command_pop = {
    .name = "pop",
    .operands = "QUEUE -o FILE",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "move a queue's oldest item to a file",
    .details =
        "Writes a queue's oldest item to FILE, as get would, and confirms the item once FILE\n"
        "is on the disk. After a failure the item is at the front of the queue again.\n"
        "FILE may be a folder, or end with /. That gets ID.safetensors for each item.",
    .flags =
        (const td_flag[]){
            {"output", 'o', TD_FLAG_TEXT, "FILE", "where to write", TD_CLI_FIELD(output)},
            {"format", 'f', TD_FLAG_TEXT, "FORMAT",
             "npy, npz, safetensors or pb (FILE's extension)", TD_CLI_FIELD(format)},
            {"count", 0, TD_FLAG_COUNT, "N", "pop up to N items, into a folder",
             TD_CLI_FIELD(count), .least = 1},
            {"wait", 'w', TD_FLAG_SWITCH, NULL, "wait for an item, for at most --timeout",
             TD_CLI_FIELD(wait)},
            {"lease", 0, TD_FLAG_DURATION, "TIME", "keep other consumers off for this long (1m)",
             TD_CLI_FIELD(lease), .least = 1},
            {"no-metadata", 0, TD_FLAG_SWITCH, NULL, "leave the item's metadata out",
             TD_CLI_FIELD(no_metadata)},
            {0},
        },
    .run = run,
};
