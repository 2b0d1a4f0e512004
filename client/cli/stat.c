#include <inttypes.h>
#include <stdlib.h>

#include "base/units.h"
#include "client/cli/attachment.h"
#include "client/cli/print.h"
#include "client/cli/progress.h"
#include "client/cli/summary.h"
#include "tensor/view.h"

enum { DEFAULT_HEAD = 4 };

static json_t *tensor_json(const td_view *view) {
  return json_pack("{s:s, s:s, s:o, s:I}", "name", view->name, "dtype", td_dtype_name(view->dtype),
                   "shape", td_shape_json(view), "size", (json_int_t)view->size);
}

static td_code describe_tensors(const td_cli *cli, const td_bundle_info *info, json_t *tensors,
                                td_error *error) {
  td_progress progress = td_progress_start(cli, info->size);
  td_code code = TD_OK;
  for (size_t i = 0; i < info->count && code == TD_OK; i++) {
    json_t *tensor = tensor_json(&info->tensors[i]);
    if (json_array_append_new(tensors, tensor) != 0)
      code = td_fail(error, TD_RESOURCE_EXHAUSTED, "out of memory");
    else if (cli->values)
      code = td_summarize(cli->client, &info->tensors[i], cli->head, tensor, error);
    if (cli->values) td_progress_add(&progress, info->tensors[i].size);
  }
  td_progress_end(&progress);
  return code;
}

static void print_scalar(FILE *stream, const json_t *value, const char *quote) {
  if (json_is_real(value))
    fprintf(stream, "%.6g", json_real_value(value));
  else if (json_is_integer(value))
    fprintf(stream, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
  else if (json_is_string(value))
    fprintf(stream, "%s%s%s", quote, json_string_value(value), quote);
  else
    fputs(json_is_null(value) ? "-" : json_is_true(value) ? "true" : "false", stream);
}

static void print_value(FILE *stream, const json_t *value, const td_view *view) {
  if (!json_is_array(value)) {
    print_scalar(stream, value, view->dtype == TD_STRING ? "\"" : "");
    return;
  }
  fputc('(', stream);
  print_scalar(stream, json_array_get(value, 0), "");
  fputc(',', stream);
  print_scalar(stream, json_array_get(value, 1), "");
  fputc(')', stream);
}

// A cell with one value, or with the elements of `value` if `is_list`.
static void add_values(td_table *table, const json_t *value, bool is_list, const td_view *view) {
  char *text = NULL;
  size_t size;
  FILE *stream = open_memstream(&text, &size);
  table->is_out_of_memory |= !stream;
  if (!stream) return;
  for (size_t i = 0; i < (is_list ? json_array_size(value) : 1); i++) {
    if (i > 0) fputc(' ', stream);
    print_value(stream, is_list ? json_array_get(value, i) : value, view);
  }
  fclose(stream);
  td_table_add(table, text ? text : "");
  free(text);
}

static void add_metadata_rows(td_table *table, const td_bundle_info *info) {
  td_attachment file;
  for (size_t i = 0, shown = 0; i < info->metadata_count; i++) {
    if (td_attachment_parse(info->metadata[i], &file)) continue;
    td_table_add(table, shown++ == 0 ? "Metadata:" : "");
    td_table_addf(table, "%s = %s", td_quote(info->metadata[i].key).text,
                  td_quote(info->metadata[i].value).text);
  }
  for (size_t i = 0, shown = 0; i < info->metadata_count; i++) {
    if (!td_attachment_parse(info->metadata[i], &file) || !file.packed) continue;
    td_table_add(table, shown++ == 0 ? "Files:" : "");
    td_table_add(table, file.path);
  }
}

static td_code print_bundle(const td_bundle_info *info, const char *digest, td_error *error) {
  td_table table = {.alignment = "ll"};
  td_table_add(&table, "Name:");
  td_table_add(&table, info->name);
  td_table_add(&table, "Version:");
  td_table_addf(&table, "%" PRIu64, info->version);
  if (digest) {
    td_table_add(&table, "Digest:");
    td_table_add(&table, digest);
  }
  td_table_add(&table, "Device:");
  td_table_add(&table, info->device);
  if (info->path) {
    td_table_add(&table, "Path:");
    td_table_add(&table, info->path);
  }
  if (info->expires) {
    td_table_add(&table, "Expires:");
    td_table_add(&table, td_format_time(info->expires).text);
  }
  if (info->is_evictable) {
    td_table_add(&table, "Evictable:");
    td_table_add(&table, "yes");
  }
  if (info->keep > 1) {
    td_table_add(&table, "Keeps:");
    td_table_addf(&table, "%" PRIu64 " versions", info->keep);
  }
  td_table_add(&table, "Size:");
  td_table_addf(&table, "%s in %zu tensor%s", td_format_size(info->size).text, info->count,
                td_plural(info->count));
  add_metadata_rows(&table, info);
  return td_table_finish(&table, TD_OK, error);
}

static td_code print_tensors(const td_cli *cli, const td_fetch *fetch, const td_bundle_info *info,
                             const json_t *tensors, td_error *error) {
  td_table table = td_table_titled(cli->values ? "lllrrrrrl" : "lllr", "TENSOR,DTYPE,SHAPE,SIZE");
  if (cli->values) td_table_add_titles(&table, "MIN,MAX,MEAN,NANS,FIRST VALUES");
  for (size_t i = 0; i < info->count; i++) {
    const td_view *view = &info->tensors[i];
    const char *label = *view->name ? view->name : td_cli_tensor_key(fetch, i);
    if (label)
      td_table_add(&table, label);
    else
      td_table_addf(&table, "%zu", i);
    td_table_add(&table, td_dtype_name(view->dtype));
    td_table_add(&table, td_view_shape_text(view).text);
    td_table_add(&table, td_format_size(view->size).text);
    static const char *const keys[] = {"min", "max", "mean", "nan_count", "values", NULL};
    for (const char *const *key = keys; cli->values && *key; key++)
      add_values(&table, json_object_get(json_array_get(tensors, i), *key), !key[1], view);
  }
  putchar('\n');
  return td_table_finish(&table, TD_OK, error);
}

static td_code show(const td_cli *cli, const td_fetch *fetch, const td_bundle_info *info,
                    const char *digest, json_t *tensors, td_error *error) {
  if (!cli->json) {
    TD_TRY(print_bundle(info, digest, error));
    return info->count ? print_tensors(cli, fetch, info, tensors, error) : TD_OK;
  }
  json_t *metadata = json_object();
  json_t *files = json_array();
  for (size_t i = 0; i < info->metadata_count; i++) {
    td_attachment file;
    if (!td_attachment_parse(info->metadata[i], &file))
      json_object_set_new(metadata, info->metadata[i].key, json_string(info->metadata[i].value));
    else if (file.packed)
      json_array_append_new(files, json_string(file.path));
  }
  json_t *bundle = td_bundle_json(info);
  json_object_set_new(bundle, "path", info->path ? json_string(info->path) : json_null());
  json_object_set_new(bundle, "digest", digest ? json_string(digest) : json_null());
  json_object_set_new(bundle, "metadata", metadata);
  json_object_set_new(bundle, "files", files);
  json_object_set(bundle, "tensors", tensors);
  td_print_json(stdout, bundle);
  return TD_OK;
}

// Only a stat gives the digest, so one follows the fetch. The version may be gone by then.
static td_code show_with_digest(const td_cli *cli, const td_fetch *fetch,
                                const td_bundle_info *info, json_t *tensors, td_error *error) {
  td_fetch again = *fetch;
  again.version = info->version;
  again.with_digest = true;
  td_bundle_info *stat = NULL;
  td_code code = td_client_stat(cli->client, &again, &stat, error);
  if (code == TD_OK || code == TD_NOT_FOUND)
    code = show(cli, fetch, info, stat ? stat->digest : NULL, tensors, error);
  td_bundle_info_free(stat);
  return code;
}

static td_code run(td_cli *cli, td_error *error) {
  cli->values |= cli->head > 0;
  if (cli->head == 0) cli->head = DEFAULT_HEAD;
  td_fetch fetch;
  td_bundle_info *info;
  TD_TRY(td_cli_selection(cli, &fetch, error));
  fetch.with_digest = !cli->no_digest && !cli->values;
  TD_TRY(td_cli_connect(cli, error));
  TD_TRY((cli->values ? td_client_fetch_begin : td_client_stat)(cli->client, &fetch, &info, error));
  json_t *tensors = json_array();
  td_code code = cli->json || cli->values ? describe_tensors(cli, info, tensors, error) : TD_OK;
  if (code == TD_OK)
    code = cli->values && !cli->no_digest ? show_with_digest(cli, &fetch, info, tensors, error)
                                          : show(cli, &fetch, info, info->digest, tensors, error);
  json_decref(tensors);
  td_bundle_info_free(info);
  return code;
}

const td_command td_command_stat = {
    .name = "stat",
    .operands = "NAME[:TENSOR]...",
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "describe a bundle and its tensors",
    .details =
        "Shows a bundle's version, digest, device, file and metadata, and each tensor's dtype\n"
        "and shape. For the digest, the daemon reads all of a version's data the first time.",
    .flags =
        (const td_flag[]){
            {"values", 'v', TD_FLAG_SWITCH, NULL,
             "read the data: show the range, mean, NaN count and first values",
             TD_CLI_FIELD(values)},
            {"head", 0, TD_FLAG_COUNT, "N", "as --values, with N first values (4)",
             TD_CLI_FIELD(head), .least = 1, .most = TD_MAX_FIRST_VALUES},
            {"rows", 0, TD_FLAG_TEXT, "FIRST:END", "only these rows of one tensor",
             TD_CLI_FIELD(rows)},
            {"box", 0, TD_FLAG_TEXT, "RANGE,...",
             "only this box of each tensor, such as 10:20,:,:64", TD_CLI_FIELD(box)},
            {"at", 0, TD_FLAG_COUNT, "VERSION", "this kept version, rather than the current one",
             TD_CLI_FIELD(kept_version), .least = 1},
            {"no-digest", 0, TD_FLAG_SWITCH, NULL, "leave the digest out", TD_CLI_FIELD(no_digest)},
            {0},
        },
    .run = run,
};
