#include <inttypes.h>

#include "base/units.h"
#include "client/cli/cli.h"
#include "client/cli/files.h"
#include "client/cli/print.h"

static void confirm(const td_cli *cli, const char *path, size_t tensor_count, uint64_t id) {
  const char *queue = cli->operands[0];
  uint64_t size = td_client_traffic(cli->client).size;
  if (cli->json)
    td_print_json(stdout,
                  json_pack("{s:s, s:I, s:I, s:I}", "queue", queue, "id", (json_int_t)id,
                            "tensor_count", (json_int_t)tensor_count, "size", (json_int_t)size));
  else if (!cli->quiet)
    printf("pushed %s to %s: %s, %s, item %" PRIu64 "\n", td_quote(path).text, td_quote(queue).text,
           td_count_text(tensor_count, 0).text, td_format_size(size).text, id);
  fflush(stdout); // The next push may wait. A failure to write is noticed at the exit.
}

static td_code push_file(td_cli *cli, td_files *files, const char *path, const td_metadata *pairs,
                         td_error *error) {
  TD_TRY(td_files_open(files, &path, 1, error));
  for (size_t i = 0; i < cli->pairs.count; i++)
    TD_TRY(td_files_set_metadata(files, pairs[i], error));
  TD_TRY(td_files_map(files, error));
  td_contents contents = td_files_contents(files);
  td_send item = {.struct_size = sizeof item,
                  .name = cli->operands[0],
                  .device = cli->device,
                  .tensors = contents.tensors,
                  .count = contents.count,
                  .metadata = contents.metadata,
                  .metadata_count = contents.metadata_count};
  td_push terms = {cli->max_length, cli->max_size, .drops_oldest = cli->drop_oldest};
  if (cli->max_length || cli->max_size) terms.wait_ms = td_cli_wait_limit(cli);
  uint64_t id;
  td_code code = td_client_push(cli->client, &terms, &item, 1, &id, error);
  if (code) return td_wrap(error, code, "%s", td_quote(path).text);
  confirm(cli, path, contents.count, id);
  return TD_OK;
}

static td_code run(td_cli *cli, td_error *error) {
  const td_metadata *pairs;
  TD_TRY(td_cli_pairs(cli, "KEY=VALUE", &pairs, error));
  TD_TRY(td_cli_connect(cli, error));
  td_code code = TD_OK;
  for (size_t i = 1; code == TD_OK && i < cli->operand_count; i++) {
    td_files files = {0};
    code = push_file(cli, &files, cli->operands[i], pairs, error);
    td_files_fini(&files);
  }
  return code;
}

const td_command td_command_push = {
    .name = "push",
    .operands = "QUEUE FILE...",
    .least_operands = 2,
    .most_operands = SIZE_MAX,
    .summary = "append files to a queue",
    .details =
        "Appends each FILE to a queue as one item, in order, and stops at the first failure.\n"
        "FILE is as for send. If the queue is at one of the bounds, the push waits for\n"
        "room, for at most --timeout. Items that are on a lease count towards the bounds.",
    .flags =
        (const td_flag[]){
            {"device", 'd', TD_FLAG_TEXT, "DEVICE",
             "where to place them (as the last push, or else CPU:0)", TD_CLI_FIELD(device)},
            {"max-length", 0, TD_FLAG_COUNT, "N", "the most items that the queue may have",
             TD_CLI_FIELD(max_length), .least = 1},
            {"max-bytes", 0, TD_FLAG_SIZE, "SIZE", "the most data that the queue may have",
             TD_CLI_FIELD(max_size), .least = 1},
            {"drop-oldest", 0, TD_FLAG_SWITCH, NULL, "drop the oldest items rather than wait",
             TD_CLI_FIELD(drop_oldest)},
            {"metadata", 0, TD_FLAG_LIST, "KEY=VALUE", "add this entry; may be repeated",
             TD_CLI_FIELD(pairs)},
            {0},
        },
    .run = run,
};
