// What only tensorctl reads: the arguments of a command, the index of a sharded model, and the
// names and the configuration in a model's folder.
#include "client/cli/cli.h"

#include <limits.h>

#include "base/text.h"
#include "client/cli/model_folder.h"
#include "client/cli/shards.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/words.h"

static void read_selection(td_cli *cli) {
  td_fetch fetch;
  if (cli->operand_count == 0 || !succeeded(td_cli_selection(cli, &fetch, &last_error))) return;
  assert_null(strchr(fetch.name, ':'));
  assert_true(fetch.tensor_count == cli->operand_count || cli->operand_count == 1);
  assert_int_equal(fetch.has_rows, cli->rows != NULL);
  assert_true(fetch.first_row <= INT64_MAX && fetch.end_row >= TD_LAST_ROW);
}

static void read_pairs(td_cli *cli) {
  const td_metadata *pairs;
  if (!succeeded(td_cli_pairs(cli, "KEY=VALUE", &pairs, &last_error))) return;
  for (size_t i = 0; i < cli->pairs.count; i++) {
    assert_true(*pairs[i].key && !strchr(pairs[i].key, '='));
    assert_int_equal(strlen(pairs[i].key) + 1 + strlen(pairs[i].value),
                     strlen(cli->pairs.items[i]));
  }
}

static void read_arguments(const td_command *command, td_span text) {
  td_cli cli = {0};
  words given = split_words(command->name, text, &cli.arena);
  int first;
  if (succeeded(td_flags_parse((const td_flag *[]){command->flags, NULL}, TD_FLAGS_ANYWHERE,
                               given.count, given.items, &cli, &first, &last_error))) {
    assert_in_range(first, 1, (unsigned)given.count);
    cli.operands = given.items + first;
    cli.operand_count = (size_t)(given.count - first);
    read_pairs(&cli);
    read_selection(&cli);
  }
  td_arena_fini(&cli.arena);
}

// Each shard is inside the folder. If each had every tensor, each tensor would have one position.
static void walk_shards(td_shards *shards) {
  td_path folder = fuzz_path("");
  assert_false(succeeded(td_shards_check_complete(shards, &last_error)));
  size_t end = 0;
  for (size_t i = 0; i < shards->count; i++) {
    assert_true(td_starts_with(shards->paths[i], folder.text));
    assert_null(strstr(shards->paths[i] + strlen(folder.text) - 1, "/../"));
    const char *tensor;
    json_t *file;
    json_object_foreach(shards->weight_map, tensor, file) {
      end += td_shards_place(shards, tensor, end) == end;
    }
  }
  assert_int_equal(end, json_object_size(shards->weight_map));
  assert_ok(td_shards_check_complete(shards, &last_error));
}

static void read_index(td_span text) {
  td_path path = fuzz_file("model" TD_INDEX_SUFFIX, text);
  if (!td_is_index(path.text)) return;
  td_arena arena = {0};
  td_shards shards;
  if (succeeded(td_shards_open(&shards, &arena, path.text, fuzz_path("").text, &last_error)))
    walk_shards(&shards);
  td_shards_close(&shards);
  td_arena_fini(&arena);
}

// Part 1 is a config.json, and each other part is the name of an empty file.
static void read_folder(td_span input) {
  td_arena arena = {0};
  for (td_field part; next_part(&input, &part);) {
    const char *name = td_arena_copy(&arena, part.bytes.data, part.bytes.size, &last_error);
    if (part.number == 1)
      fuzz_file("config.json", part.bytes);
    else if (*name && *name != '.' && !strchr(name, '/') && strlen(name) <= NAME_MAX)
      fuzz_file(name, (td_span){part.bytes.data, 0});
  }
  td_weights_names names;
  if (succeeded(td_find_weights(&arena, fuzz_path("").text, &names, &last_error))) {
    const char *name = names.found;
    assert_true(td_ends_with(name, ".safetensors") || td_ends_with(name, ".json"));
    assert_false(*name == '/' || td_starts_with(name, "../") || strstr(name, "/../"));
  }
  td_arena_fini(&arena);
}

// The first byte chooses a command, or with the next two numbers the index or the folder.
void fuzz(td_span input) {
  static const td_command *const commands[] = {
      &td_command_send,  &td_command_get,    &td_command_ls,       &td_command_stat,
      &td_command_watch, &td_command_import, &td_command_register, &td_command_call,
      &td_command_bench, &td_command_cp,     &td_command_diff};
  if (input.size == 0) return;
  size_t kind = *td_span_take(&input, 1).data % (TD_COUNT_OF(commands) + 2);
  if (kind < TD_COUNT_OF(commands))
    read_arguments(commands[kind], input);
  else if (kind == TD_COUNT_OF(commands))
    read_index(input);
  else
    read_folder(input);
}
