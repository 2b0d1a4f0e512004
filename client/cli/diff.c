// Both sides stream past in the order of the new side's tensors, since that side may be a pipe.
// Each side that is a version has a connection of its own, and fetches only the tensors to be
// compared.
#include <inttypes.h>

#include "base/numbers.h"
#include "client/cli/diff_report.h"
#include "client/cli/files.h"
#include "client/cli/pairing.h"
#include "client/cli/progress.h"
#include "tensor/names.h"
#include "tensor/view.h"

enum { MAX_ATTEMPTS = 10 }; // Of a diff whose versions go before their data has been asked for.

struct side {
  td_client *client; // NULL for files.
  td_bundle_info *info;
  td_contents contents;
  size_t *compared; // The indices of the tensors to read, in order.
  td_files files;
  size_t index;    // Of the tensor that is being read from the files,
  uint64_t offset; // and how far.
};

struct diff {
  td_cli *cli;
  struct side old;
  struct side new;
  size_t compared_count;
  td_bytes rows; // The memory of the report's rows, which an arena would not align enough.
  td_diff_report report;
  td_progress progress;
};

struct search {
  uint64_t below;
  uint64_t found;
};

static bool find_earlier(void *context, const td_bundle_info *info) {
  struct search *search = context;
  if (info->version < search->below) search->found = info->version;
  return !search->found;
}

static td_code version_before(const td_cli *cli, uint64_t version, uint64_t *out_version,
                              td_error *error) {
  struct search search = {.below = version};
  TD_TRY(td_client_history(cli->client, cli->operands[0], find_earlier, &search, error));
  *out_version = search.found;
  if (search.found) return TD_OK;
  return td_fail(error, TD_NOT_FOUND,
                 "%s keeps no version before %" PRIu64
                 "; send it with --keep 2 or more, or give a file to compare it with",
                 td_quote(cli->operands[0]).text, version);
}

static td_code describe(struct side *side, const char *name, uint64_t version, td_error *error) {
  td_bundle_info_free(side->info);
  side->info = NULL;
  td_fetch fetch = {.struct_size = sizeof fetch, .name = name, .version = version};
  TD_TRY(td_client_stat(side->client, &fetch, &side->info, error));
  side->contents = (td_contents){.tensors = side->info->tensors, .count = side->info->count};
  return TD_OK;
}

static td_code describe_sides(struct diff *self, td_error *error) {
  const td_cli *cli = self->cli;
  const char *name = cli->operands[0];
  uint64_t from = cli->from_version;
  if (self->new.client) {
    TD_TRY(describe(&self->new, name, cli->kept_version, error));
    if (!from) TD_TRY(version_before(cli, self->new.info->version, &from, error));
  }
  TD_TRY(describe(&self->old, name, from, error));
  self->report = (td_diff_report){.name = name,
                                  .old_version = self->old.info->version,
                                  .new_version = self->new.info ? self->new.info->version : 0};
  return TD_OK;
}

// Either index may be TD_NO_PARTNER.
static td_code add_row(struct diff *self, size_t old, size_t new, td_error *error) {
  td_diff_row *row = &self->report.rows[self->report.count++];
  *row = (td_diff_row){.old = old == TD_NO_PARTNER ? NULL : &self->old.contents.tensors[old],
                       .new = new == TD_NO_PARTNER ? NULL : &self->new.contents.tensors[new]};
  if (td_diff_is_comparable(row)) {
    self->old.compared[self->compared_count] = old;
    self->new.compared[self->compared_count++] = new;
  }
  row->key = row->old ? td_tensor_key(&self->cli->arena, &self->old.contents, old, error)
                      : td_tensor_key(&self->cli->arena, &self->new.contents, new, error);
  return row->key ? TD_OK : TD_RESOURCE_EXHAUSTED;
}

static td_code list_rows(struct diff *self, td_error *error) {
  td_arena *arena = &self->cli->arena;
  size_t old_count = self->old.contents.count;
  size_t new_count = self->new.contents.count;
  td_pairing pairing;
  TD_TRY(td_pair_tensors(arena, &self->old.contents, &self->new.contents, &pairing, error));
  TD_TRY(td_bytes_reserve(&self->rows, (old_count + new_count) * sizeof(td_diff_row), error));
  self->report.rows = (td_diff_row *)self->rows.data;
  self->old.compared = td_arena_allocate(arena, old_count, sizeof(size_t), error);
  self->new.compared = td_arena_allocate(arena, new_count, sizeof(size_t), error);
  if (!self->old.compared || !self->new.compared) return TD_RESOURCE_EXHAUSTED;
  self->compared_count = 0;
  for (size_t i = 0; i < new_count; i++)
    TD_TRY(add_row(self, pairing.of_new[i], i, error));
  for (size_t i = 0; i < old_count; i++) {
    if (pairing.of_old[i] == TD_NO_PARTNER) TD_TRY(add_row(self, i, TD_NO_PARTNER, error));
  }
  return TD_OK;
}

// Leaves the fetch without a selection if that would name all the tensors in their order.
static td_code select_compared(const struct diff *self, const struct side *side, td_fetch *fetch,
                               td_error *error) {
  size_t count = self->compared_count;
  size_t in_place = 0;
  while (in_place < count && side->compared[in_place] == in_place)
    in_place++;
  if (in_place == side->contents.count) return TD_OK;
  const char **keys = td_arena_allocate(&self->cli->arena, count, sizeof *keys, error);
  if (!keys) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < count; i++) {
    keys[i] = td_tensor_key(&self->cli->arena, &side->contents, side->compared[i], error);
    if (!keys[i]) return TD_RESOURCE_EXHAUSTED;
  }
  fetch->tensors = keys;
  fetch->tensor_count = count;
  return TD_OK;
}

// A tensor without a name cannot be selected if another has its index for a name.
static td_code check_selected(const struct diff *self, const struct side *side,
                              const td_bundle_info *selected, td_error *error) {
  for (size_t i = 0; i < self->compared_count; i++) {
    const td_view *wanted = &side->contents.tensors[side->compared[i]];
    if (i >= selected->count || strcmp(selected->tensors[i].name, wanted->name) != 0 ||
        !td_view_same_layout(&selected->tensors[i], wanted))
      return td_fail(error, TD_FAILED_PRECONDITION, "asked for %s, the daemon gave another",
                     td_tensor_label(wanted->name, side->compared[i]).text);
  }
  return TD_OK;
}

static td_code begin_fetch(const struct diff *self, const struct side *side, td_error *error) {
  if (!side->client || self->compared_count == 0) return TD_OK;
  td_fetch fetch = {
      .struct_size = sizeof fetch, .name = self->report.name, .version = side->info->version};
  TD_TRY(select_compared(self, side, &fetch, error));
  td_bundle_info *selected;
  TD_TRY(td_client_fetch_begin(side->client, &fetch, &selected, error));
  td_code code = check_selected(self, side, selected, error);
  td_bundle_info_free(selected);
  return code;
}

// A send may push a version out after it has been described. The versions are then chosen again.
static td_code begin(struct diff *self, td_error *error) {
  for (int attempt = 1;; attempt++) {
    TD_TRY(describe_sides(self, error));
    TD_TRY(list_rows(self, error));
    td_code code = begin_fetch(self, &self->old, error);
    if (code == TD_OK) code = begin_fetch(self, &self->new, error);
    if (code != TD_NOT_FOUND || attempt == MAX_ATTEMPTS) return code;
  }
}

static td_code pull_old(void *context, void *data, size_t size, td_error *error) {
  struct diff *self = context;
  td_progress_add(&self->progress, size);
  return td_client_fetch_read(self->old.client, data, size, error);
}

static td_code pull_new(void *context, void *data, size_t size, td_error *error) {
  struct side *side = context;
  if (side->client) return td_client_fetch_read(side->client, data, size, error);
  side->offset += size;
  return td_files_read(&side->files, side->index, side->offset - size, data, size, error);
}

// A pipe cannot skip.
static td_code pass_over(struct side *side, uint64_t size, td_error *error) {
  uint8_t piece[64 << 10];
  while (side->files.has_stream && side->offset < size)
    TD_TRY(pull_new(side, piece, td_min(size - side->offset, sizeof piece), error));
  return TD_OK;
}

static td_code compare_rows(struct diff *self, td_error *error) {
  td_comparer comparer = {.arena = &self->cli->arena};
  for (size_t i = 0; i < self->new.contents.count; i++) {
    td_diff_row *row = &self->report.rows[i];
    self->new.index = i;
    self->new.offset = 0;
    td_operand old = {row->old, pull_old, self};
    td_operand new = {row->new, pull_new, &self->new};
    td_code code = td_diff_is_comparable(row)
                       ? td_compare_tensors(&comparer, &old, &new, &row->changes, error)
                       : pass_over(&self->new, row->new->size, error);
    if (code) return td_wrap(error, code, "tensor %s", td_quote(row->key).text);
  }
  return TD_OK;
}

static td_code compare(struct diff *self, td_error *error) {
  uint64_t size = 0;
  for (size_t i = 0; i < self->compared_count; i++)
    size += self->old.contents.tensors[self->old.compared[i]].size;
  self->progress = td_progress_start(self->cli, size);
  td_code code = compare_rows(self, error);
  td_progress_end(&self->progress);
  return code;
}

// A file's names are checked as the daemon would check them, since JSON can hold only UTF-8.
static td_code open_files(struct side *side, const td_cli *cli, td_error *error) {
  if (cli->kept_version)
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "give --to or files, not both; --from chooses the version to compare them with");
  TD_TRY(td_files_open(&side->files, (const char *const *)cli->operands + 1, cli->operand_count - 1,
                       error));
  side->contents = td_files_contents(&side->files);
  for (size_t i = 0; i < side->contents.count; i++)
    TD_TRY(td_check_tensor_name(side->contents.tensors[i].name, error));
  return TD_OK;
}

static td_code diff(struct diff *self, td_error *error) {
  td_cli *cli = self->cli;
  TD_TRY(td_check_bundle_name(cli->operands[0], error));
  TD_TRY(cli->operand_count > 1 ? open_files(&self->new, cli, error)
                                : td_cli_open_client(cli, &cli->server, &self->new.client, error));
  TD_TRY(td_cli_connect(cli, error));
  self->old.client = cli->client;
  TD_TRY(begin(self, error));
  TD_TRY(compare(self, error));
  if (cli->json)
    td_diff_print_json(&self->report);
  else
    TD_TRY(td_diff_print_table(&self->report, error));
  if (!cli->check || td_diff_is_same(&self->report)) return TD_OK;
  return td_fail(error, TD_ABORTED, "the tensors differ");
}

static td_code run(td_cli *cli, td_error *error) {
  struct diff self = {.cli = cli};
  td_code code = diff(&self, error);
  td_client_close(self.new.client);
  td_bytes_fini(&self.rows);
  td_files_fini(&self.new.files);
  td_bundle_info_free(self.new.info);
  td_bundle_info_free(self.old.info);
  return code;
}

const td_command td_command_diff = {
    .name = "diff",
    .operands = "NAME [FILE]...",
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "compare two versions, or a version and files",
    .details =
        "Compares the version before the current one with the current one, or the current one\n"
        "with FILEs, which are read as send reads them. For each tensor it shows how many\n"
        "elements have other bits, and the largest absolute difference. That leaves out the\n"
        "changed elements that are NaN on either side, which NANS counts. Metadata is ignored.",
    .flags =
        (const td_flag[]){
            {"from", 0, TD_FLAG_COUNT, "VERSION",
             "the old side (the one before --to; with FILEs, the current one)",
             TD_CLI_FIELD(from_version), .least = 1},
            {"to", 0, TD_FLAG_COUNT, "VERSION", "the new side, in place of FILEs (the current one)",
             TD_CLI_FIELD(kept_version), .least = 1},
            {"check", 0, TD_FLAG_SWITCH, NULL, "exit with 7 if anything differs",
             TD_CLI_FIELD(check)},
            {0},
        },
    .run = run,
};
