// Every text and number here is what some follower said of itself, and may be false.
#include "client/cli/followers.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "client/cli/print.h"
#include "client/cli/reported.h"

enum { MAX_DRAWN_DEPTH = 16 }; // A deeper follower is indented no further, and shows its depth.

#define STATE_TITLES "STATE,LAG,RELAY,LAST ERROR"

// A life is a string, since JSON's readers would round so large a number.
static json_t *life_json(uint64_t life) {
  return life ? json_sprintf("%" PRIu64, life) : json_null();
}

static json_t *follower_json(const td_follower_info *info) {
  return json_pack("{s:o, s:o, s:o, s:o, s:o, s:b, s:b, s:b, s:b, s:o, s:o, s:o}", "name",
                   td_text_json(info->name), "life", life_json(info->life), "source",
                   td_text_json(info->source), "source_life", life_json(info->source_life), "relay",
                   td_optional_text_json(info->relay), "offers_relay", info->offers_relay,
                   "connected", info->is_connected, "ready", info->is_ready, "failing",
                   info->is_failing, "lag_ms", td_count_json(info->lag_ms), "error",
                   td_optional_text_json(info->error), "error_age_ms",
                   *info->error ? td_count_json(info->error_age_ms) : json_null());
}

static json_t *list_json(const td_follower_info *const *infos, size_t count) {
  json_t *list = json_array();
  for (size_t i = 0; i < count; i++)
    json_array_append_new(list, follower_json(infos[i]));
  return list;
}

void td_add_followers_json(const td_daemon_status *status, json_t *object) {
  json_object_set_new(object, "life", life_json(status->life));
  json_object_set_new(object, "sources", list_json(status->sources, status->source_count));
  json_object_set_new(object, "followers", list_json(status->followers, status->follower_count));
}

const char *td_follower_state(const td_follower_info *info) {
  if (!info->is_connected) return "cut off";
  if (info->is_failing) return "failing";
  if (!info->is_ready) return "starting";
  return info->lag_ms ? "behind" : "current";
}

// Adds the cells of STATE_TITLES.
static void add_state(td_table *table, const td_follower_info *info) {
  td_table_add(table, td_follower_state(info));
  td_table_add(table, td_format_duration(info->lag_ms).text);
  td_table_addf(table, "%.255s", *info->relay ? info->relay : "-");
  if (*info->error)
    td_table_addf(table, "%s ago: %s", td_format_duration(info->error_age_ms).text, info->error);
  else
    td_table_add(table, "-");
}

td_code td_print_sources(const td_daemon_status *status, td_error *error) {
  if (status->source_count == 0) return TD_OK;
  td_table table = td_table_titled("llrll", "SOURCE," STATE_TITLES);
  for (size_t i = 0; i < status->source_count; i++) {
    td_table_addf(&table, "%.255s", status->sources[i]->source);
    add_state(&table, status->sources[i]);
  }
  putchar('\n');
  return td_table_finish(&table, TD_OK, error);
}

// The rows are sorted so that the followers of one source lie side by side, as a group. Each group
// is drawn once, which ends any cycle.
struct row {
  const td_follower_info *info;
  bool is_drawn;
};

struct tree {
  struct row *rows;
  size_t count;
  size_t *path; // The indexes of the rows from the root down to the one being drawn.
  td_table table;
};

static int compare_rows(const void *left, const void *right) {
  const td_follower_info *a = ((const struct row *)left)->info;
  const td_follower_info *b = ((const struct row *)right)->info;
  if (a->source_life != b->source_life) return a->source_life < b->source_life ? -1 : 1;
  return strverscmp(a->name, b->name);
}

// Finds the first row of the group whose source has this life, unless that group has been begun.
static bool find_new_group(const struct tree *tree, uint64_t life, size_t *out_first) {
  size_t low = 0;
  for (size_t high = tree->count; low < high;) {
    size_t middle = low + (high - low) / 2;
    if (tree->rows[middle].info->source_life < life)
      low = middle + 1;
    else
      high = middle;
  }
  *out_first = low;
  return low < tree->count && tree->rows[low].info->source_life == life &&
         !tree->rows[low].is_drawn;
}

static bool ends_group(const struct tree *tree, size_t index) {
  return index + 1 == tree->count ||
         tree->rows[index + 1].info->source_life != tree->rows[index].info->source_life;
}

static void draw_row(struct tree *tree, size_t depth) {
  char branches[MAX_DRAWN_DEPTH * sizeof "│  "] = "";
  char *end = branches;
  for (size_t i = 0; i < td_min(depth, MAX_DRAWN_DEPTH); i++)
    end = stpcpy(end, ends_group(tree, tree->path[i]) ? "   " : "│  ");
  const char *twig = ends_group(tree, tree->path[depth]) ? "└─" : "├─";
  struct row *row = &tree->rows[tree->path[depth]];
  if (depth > MAX_DRAWN_DEPTH)
    td_table_addf(&tree->table, "%s%s (depth %zu) %.255s", branches, twig, depth + 1,
                  row->info->name);
  else
    td_table_addf(&tree->table, "%s%s %.255s", branches, twig, row->info->name);
  add_state(&tree->table, row->info);
  row->is_drawn = true;
}

// Draws a group and all that hang from it. It does not recurse, since the depth has no limit.
static void draw_group(struct tree *tree, size_t first) {
  size_t depth = 0;
  for (tree->path[0] = first;;) {
    draw_row(tree, depth);
    if (find_new_group(tree, tree->rows[tree->path[depth]].info->life, &first)) {
      tree->path[++depth] = first;
      continue;
    }
    while (ends_group(tree, tree->path[depth])) {
      if (depth-- == 0) return;
    }
    tree->path[depth]++;
  }
}

// Draws a group that the daemon's own tree does not reach, below the address that it follows.
static void draw_stray_group(struct tree *tree, size_t first) {
  td_table_addf(&tree->table, "%.255s", tree->rows[first].info->source);
  td_table_add_titles(&tree->table, "unknown,-,-,-");
  draw_group(tree, first);
}

td_code td_print_followers(const td_daemon_status *status, td_arena *arena, td_error *error) {
  struct tree tree = {.count = status->follower_count};
  if (tree.count == 0) return TD_OK;
  tree.rows = td_arena_allocate(arena, tree.count, sizeof *tree.rows, error);
  tree.path = td_arena_allocate(arena, tree.count, sizeof *tree.path, error);
  if (!tree.rows || !tree.path) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < tree.count; i++)
    tree.rows[i] = (struct row){.info = status->followers[i]};
  qsort(tree.rows, tree.count, sizeof *tree.rows, compare_rows);

  tree.table = td_table_titled("llrll", "FOLLOWER," STATE_TITLES);
  size_t first;
  if (find_new_group(&tree, status->life, &first)) draw_group(&tree, first);
  for (size_t i = 0; i < tree.count; i++) {
    if (!tree.rows[i].is_drawn) draw_stray_group(&tree, i);
  }
  putchar('\n');
  return td_table_finish(&tree.table, TD_OK, error);
}
