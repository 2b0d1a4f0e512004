#include "client/cli/cli.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "base/numbers.h"
#include "base/units.h"
#include "client/cli/print.h"
#include "client/cli/progress.h"

static td_encoding find_encoding(const char *text) {
  static const char *const names[] = {[TD_ENCODING_AUTO] = "auto",
                                      [TD_ENCODING_PLAIN] = "plain",
                                      [TD_ENCODING_DELTA] = "delta",
                                      [TD_ENCODING_COMPRESS] = "compress"};
  for (size_t i = TD_ENCODING_AUTO; text && i < TD_COUNT_OF(names); i++) {
    if (strcmp(text, names[i]) == 0) return (td_encoding)i;
  }
  return TD_ENCODING_DEFAULT;
}

td_code td_cli_check_encoding(const char *text, td_error *error) {
  if (find_encoding(text) != TD_ENCODING_DEFAULT) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT,
                 "%s is no encoding; use auto, plain, delta or compress", td_quote(text).text);
}

td_encoding td_cli_encoding(const td_cli *cli) {
  return find_encoding(cli->encoding);
}

td_code td_cli_open_client(const td_cli *cli, const td_cli_server *server, td_client **out_client,
                           td_error *error) {
  td_client_options options = {.struct_size = sizeof options,
                               .address = server->address,
                               .timeout_ms = cli->timeout,
                               .hang_up_on_refusal = true,
                               .token_file = server->token_file,
                               .tls_ca_file = server->tls_ca,
                               .tls_cert_file = server->tls_cert,
                               .tls_key_file = server->tls_key,
                               .tls_server_name = server->tls_server_name,
                               .keepalive_ms = cli->keepalive,
                               .wait_for_daemon = cli->wait_for_daemon,
                               .should_cancel = cli->should_cancel,
                               .encoding = td_cli_encoding(cli),
                               .client_name = cli->client_name};
  if (cli->reconnect != TD_CLI_UNSET)
    options.reconnect_ms = cli->reconnect ? (int64_t)cli->reconnect : TD_NEVER_RECONNECT;
  return td_client_connect(&options, out_client, error);
}

td_code td_cli_connect(td_cli *cli, td_error *error) {
  return td_cli_open_client(cli, &cli->server, &cli->client, error);
}

int64_t td_cli_wait_limit(const td_cli *cli) {
  return cli->timeout ? (int64_t)cli->timeout : TD_WAIT_FOREVER;
}

// Reads the first `size` bytes of `text` as FIRST:END, of which either may be left out.
static bool parse_range(const char *text, size_t size, int64_t *out_first, int64_t *out_end) {
  char range[64];
  if (size >= sizeof range) return false;
  snprintf(range, sizeof range, "%.*s", (int)size, text);
  char *colon = strchr(range, ':');
  if (!colon) return false;
  *colon = '\0';
  uint64_t first = 0;
  uint64_t end = (uint64_t)TD_AXIS_END;
  if ((*range && td_parse_count(range, 0, INT64_MAX, &first, NULL)) ||
      (colon[1] && td_parse_count(colon + 1, 0, INT64_MAX, &end, NULL)))
    return false;
  *out_first = (int64_t)first;
  *out_end = (int64_t)end;
  return true;
}

static td_code parse_rows(const char *text, td_fetch *fetch, td_error *error) {
  int64_t first;
  if (!parse_range(text, strlen(text), &first, &fetch->end_row))
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "--rows: %s is no range; write it like 10:20, 10: or :20", td_quote(text).text);
  fetch->has_rows = true;
  fetch->first_row = (uint64_t)first;
  return TD_OK;
}

// Turns each tensor that the fetch names into a box.
static td_code parse_box(td_cli *cli, td_fetch *fetch, td_error *error) {
  if (cli->rows) return td_fail(error, TD_INVALID_ARGUMENT, "give --rows or --box, not both");
  if (fetch->tensor_count == 0)
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "--box needs NAME:TENSOR; the first tensor is NAME:0");
  size_t rank = 1;
  for (const char *at = cli->box; *at; at++)
    rank += *at == ',';
  int64_t *begin = td_arena_allocate(&cli->arena, rank, sizeof *begin, error);
  int64_t *end = td_arena_allocate(&cli->arena, rank, sizeof *end, error);
  td_tensor_box *boxes = td_arena_allocate(&cli->arena, fetch->tensor_count, sizeof *boxes, error);
  if (!begin || !end || !boxes) return TD_RESOURCE_EXHAUSTED;
  const char *range = cli->box;
  for (size_t axis = 0; axis < rank; axis++) {
    size_t size = strcspn(range, ",");
    if (!parse_range(range, size, &begin[axis], &end[axis]))
      return td_fail(error, TD_INVALID_ARGUMENT,
                     "--box: %s is no box; write a range for each axis, like 10:20,:,:64",
                     td_quote(cli->box).text);
    range += size + 1;
  }
  for (size_t i = 0; i < fetch->tensor_count; i++)
    boxes[i] = (td_tensor_box){fetch->tensors[i], rank, begin, end};
  fetch->boxes = boxes;
  fetch->box_count = fetch->tensor_count;
  fetch->tensor_count = 0;
  return TD_OK;
}

const char *td_cli_tensor_key(const td_fetch *fetch, size_t index) {
  if (index < fetch->box_count) return fetch->boxes[index].tensor;
  return index < fetch->tensor_count ? fetch->tensors[index] : NULL;
}

td_code td_cli_selection(td_cli *cli, td_fetch *out_fetch, td_error *error) {
  const char **keys = td_arena_allocate(&cli->arena, cli->operand_count, sizeof *keys, error);
  if (!keys) return TD_RESOURCE_EXHAUSTED;
  *out_fetch = (td_fetch){.struct_size = sizeof *out_fetch,
                          .name = cli->operands[0],
                          .tensors = keys,
                          .version = cli->kept_version};
  for (size_t i = 0; i < cli->operand_count; i++) {
    char *colon = strchr(cli->operands[i], ':');
    if (colon) {
      *colon = '\0';
      keys[out_fetch->tensor_count++] = colon + 1;
    }
    if (cli->operand_count > 1 && (!colon || strcmp(cli->operands[i], out_fetch->name) != 0))
      return td_fail(error, TD_INVALID_ARGUMENT,
                     "give one NAME, or several NAME:TENSOR that all have the same NAME");
  }
  if (cli->box) return parse_box(cli, out_fetch, error);
  return cli->rows ? parse_rows(cli->rows, out_fetch, error) : TD_OK;
}

td_code td_cli_pairs(td_cli *cli, const char *usage, const td_metadata **out_pairs,
                     td_error *error) {
  td_metadata *pairs = td_arena_allocate(&cli->arena, cli->pairs.count, sizeof *pairs, error);
  if (!pairs) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < cli->pairs.count; i++) {
    const char *text = cli->pairs.items[i];
    size_t size = strcspn(text, "=");
    if (size == 0 || !text[size])
      return td_fail(error, TD_INVALID_ARGUMENT, "%s is not of the form %s", td_quote(text).text,
                     usage);
    pairs[i] = (td_metadata){td_arena_copy(&cli->arena, text, size, error), text + size + 1};
    if (!pairs[i].key) return TD_RESOURCE_EXHAUSTED;
  }
  *out_pairs = pairs;
  return TD_OK;
}

td_code td_cli_remove_each(td_cli *cli, td_remover *remove_one, td_error *error) {
  TD_TRY(td_cli_connect(cli, error));
  // The last failure is left for main to report.
  td_code last = TD_OK;
  size_t removed = 0;
  for (size_t i = 0; i < cli->operand_count && (last == TD_OK || last == TD_NOT_FOUND); i++) {
    td_error cause;
    td_code code = remove_one(cli->client, cli->operands[i], &cause);
    if (code == TD_OK && cli->json) td_print_json_element(&removed, json_string(cli->operands[i]));
    if (code == TD_OK || (code == TD_NOT_FOUND && cli->force)) continue;
    if (last) td_cli_report(cli, last, error);
    last = code;
    *error = cause;
  }
  if (cli->json) td_print_json_end(removed);
  return last;
}

json_t *td_cli_placed_json(const td_cli *cli, const char *name, uint64_t version) {
  uint64_t replaced = td_client_replaced(cli->client);
  return json_pack("{s:s, s:I, s:o?}", "name", name, "version", (json_int_t)version, "replaced",
                   replaced ? json_integer((json_int_t)replaced) : NULL);
}

td_phrase td_cli_placed_text(const td_cli *cli, uint64_t version) {
  td_phrase phrase;
  uint64_t replaced = td_client_replaced(cli->client);
  if (replaced)
    snprintf(phrase.text, sizeof phrase.text, "version %" PRIu64 ", which replaced %" PRIu64,
             version, replaced);
  else
    snprintf(phrase.text, sizeof phrase.text, "version %" PRIu64, version);
  return phrase;
}

void td_cli_confirm_placed(const td_cli *cli, const char *name, uint64_t version) {
  if (cli->json)
    td_print_json(stdout, td_cli_placed_json(cli, name, version));
  else if (!cli->quiet)
    printf("placed %s: %s\n", td_quote(name).text, td_cli_placed_text(cli, version).text);
}

void td_cli_add_traffic_json(const td_cli *cli, json_t *object) {
  json_object_set_new(object, "bytes_moved",
                      json_integer((json_int_t)td_client_traffic(cli->client).moved));
  json_object_set_new(object, "bytes_saved", json_integer((json_int_t)td_bytes_saved(cli->client)));
}

td_phrase td_cli_traffic_text(const td_cli *cli, uint64_t size) {
  td_phrase phrase = td_format_size(size);
  size_t length = strlen(phrase.text);
  uint64_t saved = td_bytes_saved(cli->client);
  if (saved)
    snprintf(phrase.text + length, sizeof phrase.text - length, " (%.16s moved, %.16s saved)",
             td_format_size(td_client_traffic(cli->client).moved).text, td_format_size(saved).text);
  return phrase;
}

void td_cli_warn(const td_cli *cli, const char *format, ...) {
  char warning[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(warning, sizeof warning, format, arguments);
  va_end(arguments);
  if (cli->json)
    td_print_json(stderr, json_pack("{s:s}", "warning", warning));
  else
    fprintf(stderr, "tensorctl: warning: %s\n", warning);
}

void td_cli_report(const td_cli *cli, td_code code, const td_error *error) {
  if (cli->json) {
    td_print_json(stderr,
                  json_pack("{s:s, s:s}", "code", td_code_name(code), "error", error->message));
    return;
  }
  fprintf(stderr, "tensorctl: %s (%s)\n", error->message, td_code_name(code));
}
