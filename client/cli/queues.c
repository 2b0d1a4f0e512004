// The commands on whole queues: queues and rm-queue.
#include <inttypes.h>

#include "base/numbers.h"
#include "base/units.h"
#include "client/cli/cli.h"
#include "client/cli/print.h"
#include "device/name.h"

static json_t *queue_json(const td_queue_info *info) {
  return json_pack(
      "{s:s, s:s?, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:I}", "name", info->name, "device",
      *info->device ? info->device : NULL, "length", (json_int_t)info->length, "size",
      (json_int_t)info->size, "leased", (json_int_t)info->leased, "waiting_producers",
      (json_int_t)info->waiting_producers, "waiting_consumers", (json_int_t)info->waiting_consumers,
      "pushed", (json_int_t)info->pushed, "confirmed", (json_int_t)info->confirmed, "returned",
      (json_int_t)info->returned, "dropped", (json_int_t)info->dropped);
}

static bool add_queue(void *context, const td_queue_info *info) {
  td_listing *self = context;
  if (self->is_json) {
    td_print_json_element(&self->json_count, queue_json(info));
    return true;
  }
  td_table_add(&self->table, info->name);
  td_table_add(&self->table, *info->device ? td_short_device_name(info->device) : "-");
  td_table_addf(&self->table, "%" PRIu64, info->length);
  td_table_add(&self->table, td_format_size(info->size).text);
  td_table_addf(&self->table, "%" PRIu64, info->leased);
  td_table_addf(&self->table, "%" PRIu64 "/%" PRIu64, info->waiting_producers,
                info->waiting_consumers);
  const uint64_t counts[] = {info->pushed, info->confirmed, info->returned, info->dropped};
  for (size_t i = 0; i < TD_COUNT_OF(counts); i++)
    td_table_addf(&self->table, "%" PRIu64, counts[i]);
  return true;
}

static td_code run_queues(td_cli *cli, td_error *error) {
  TD_TRY(td_cli_connect(cli, error));
  td_listing self = {cli->json,
                     .table = td_table_titled("llrrrrrrrr", "NAME,DEVICE,ITEMS,SIZE,LEASED,WAITING,"
                                                            "PUSHED,CONFIRMED,RETURNED,DROPPED")};
  const char *prefix = cli->operand_count ? cli->operands[0] : NULL;
  td_code code = td_client_list_queues(cli->client, prefix, add_queue, &self, error);
  return td_listing_finish(&self, code, error);
}

static td_code run_rm_queue(td_cli *cli, td_error *error) {
  return td_cli_remove_each(cli, td_client_remove_queue, error);
}

const td_command td_command_queues = {
    .name = "queues",
    .operands = "[PREFIX]",
    .most_operands = 1,
    .summary = "list the queues",
    .details = "Lists the queues, or those whose names start with PREFIX. ITEMS and SIZE include\n"
               "what is LEASED. WAITING is producers/consumers. The last four columns count items\n"
               "since the daemon started.",
    .run = run_queues,
};

const td_command td_command_rm_queue = {
    .name = "rm-queue",
    .operands = "QUEUE...",
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "remove queues",
    .details = "Removes each queue with all its items, those on a lease included.",
    .flags =
        (const td_flag[]){
            {"force", 'f', TD_FLAG_SWITCH, NULL, "ignore queues that do not exist",
             TD_CLI_FIELD(force)},
            {0},
        },
    .run = run_rm_queue,
};
