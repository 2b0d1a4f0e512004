#include "client/cli/top/panels.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/units.h"
#include "client/cli/clients.h"
#include "client/cli/followers.h"
#include "client/cli/reported.h"
#include "device/name.h"

enum { GAP = 2, MOST_COLUMNS = 8 };

// A table's columns end with one that has no title.
struct column {
  const char *title;
  int width;    // The least.
  int growth;   // Its share of the room that is left over.
  int shown_at; // A table that is narrower than this leaves the column out.
  bool is_right;
};

// One row of a table, whose cells are drawn from left to right.
struct row {
  td_canvas *canvas;
  const struct column *columns;
  td_strip cells[MOST_COLUMNS];
  size_t next;
};

static struct row lay_out(td_canvas *canvas, const struct column *columns, td_strip strip) {
  struct row row = {canvas, columns, .next = 0};
  int spare = strip.width + GAP;
  int growth = 0;
  for (const struct column *column = columns; column->title; column++) {
    if (strip.width < column->shown_at) continue;
    spare -= column->width + GAP;
    growth += column->growth;
  }
  int left = strip.left;
  for (size_t i = 0; columns[i].title; i++) {
    if (strip.width < columns[i].shown_at) continue;
    int extra = spare > 0 && columns[i].growth ? spare * columns[i].growth / growth : 0;
    spare -= extra;
    growth -= columns[i].growth;
    row.cells[i] = (td_strip){strip.row, left, columns[i].width + extra};
    left += row.cells[i].width + GAP;
  }
  return row;
}

static void add_text(struct row *row, td_ink ink, const char *text) {
  size_t i = row->next++;
  if (row->columns[i].is_right)
    td_canvas_write_right(row->canvas, row->cells[i], ink, text);
  else
    td_canvas_write(row->canvas, row->cells[i], ink, text);
}

static void add_size(struct row *row, uint64_t size) {
  add_text(row, size ? TD_INK_PLAIN : TD_INK_FAINT, size ? td_format_size(size).text : "-");
}

// Writes a size as the flags take it, such as "1.5G" or "200M", which leaves more room for names.
static void add_short_size(struct row *row, double size, const char *ending) {
  const char *unit = "BKMGTPE";
  for (; size >= 999.5 && unit[1]; unit++)
    size /= 1024;
  char text[32] = "-";
  if (size >= 0.5)
    snprintf(text, sizeof text, "%.*f%c%s", size < 9.95 && *unit != 'B', size, *unit, ending);
  add_text(row, size >= 0.5 ? TD_INK_PLAIN : TD_INK_FAINT, text);
}

// Draws a bar, and then its percentage.
static void add_share(struct row *row, td_ink ink, uint64_t part, uint64_t whole) {
  enum { PERCENT_WIDTH = sizeof " 100%" - 1 };
  td_strip strip = row->cells[row->next++];
  char text[16];
  snprintf(text, sizeof text, "%u%%", td_percent(part, whole));
  td_canvas_write_right(row->canvas, strip, TD_INK_PLAIN, text);
  strip.width -= PERCENT_WIDTH;
  td_canvas_bar(row->canvas, strip, ink, whole ? (double)part / (double)whole : 0);
}

td_phrase td_format_count(double count) {
  const char *unit = " kMGTPE";
  for (; count >= 999.5 && unit[1]; unit++)
    count /= 1000;
  td_phrase phrase;
  if (*unit != ' ')
    snprintf(phrase.text, sizeof phrase.text, count < 99.95 ? "%.1f%c" : "%.0f%c", count, *unit);
  else
    snprintf(phrase.text, sizeof phrase.text, count > 0 && count < 0.95 ? "%.1f" : "%.0f", count);
  return phrase;
}

// Devices

static const struct column device_columns[] = {
    {"DEVICE", .width = 6},         {"BUNDLES", 7, .shown_at = 48, .is_right = true},
    {"USED", 10, .is_right = true}, {"LIMIT", 10, .shown_at = 39, .is_right = true},
    {"", 5, .growth = 1},           {0}};

static size_t count_devices(const td_readings *readings) {
  return readings->devices.size / sizeof(td_device_reading);
}

static void draw_device(const td_readings *readings, size_t index, struct row *row) {
  const td_device_reading *device = (const td_device_reading *)readings->devices.data + index;
  const td_device_info *info = &device->info;
  unsigned percent = td_percent(info->used, info->limit);
  add_text(row, TD_INK_PLAIN, td_short_device_name(device->name.text));
  add_text(row, TD_INK_PLAIN, td_format_count((double)info->bundle_count).text);
  add_size(row, info->used);
  add_size(row, info->limit);
  add_share(row,
            percent < 75   ? TD_INK_GOOD
            : percent < 90 ? TD_INK_WARNING
                           : TD_INK_BAD,
            info->used, info->limit);
}

// Prefixes

static const struct column prefix_columns[] = {{"PREFIX", 10, .growth = 2},
                                               {"BUNDLES", 7, .shown_at = 36, .is_right = true},
                                               {"SIZE", 10, .is_right = true},
                                               {"", 9, .growth = 1, .shown_at = 48},
                                               {0}};

static size_t count_prefixes(const td_readings *readings) {
  return readings->prefixes ? readings->prefixes->count : 0;
}

static void draw_prefix(const td_readings *readings, size_t index, struct row *row) {
  const td_prefix_info *info = readings->prefixes->largest[index];
  add_text(row, TD_INK_PLAIN, info->prefix);
  add_text(row, TD_INK_PLAIN, td_format_count((double)info->bundle_count).text);
  add_size(row, info->size);
  add_share(row, TD_INK_INWARD, info->size, readings->prefixes->total->size);
}

// Clients

static const struct column client_columns[] = {
    {"ID", 4, .shown_at = 60, .is_right = true},
    {"CLIENT", 10, .growth = 4},
    {"STATE", .width = 12},
    {"REQUEST", 10, .growth = 6, .shown_at = 48},
    {"PROGRESS", 8, .growth = 1, .shown_at = 76, .is_right = true},
    {"RATE", 7, .shown_at = 76, .is_right = true},
    {"HELD", 5, .shown_at = 36, .is_right = true},
    {0}};

static size_t count_clients(const td_readings *readings) {
  return readings->clients.size / sizeof(td_client_reading);
}

// Writes the names and then the origin, as far as there is room.
static void add_identity(struct row *row, const td_client_info *info) {
  td_phrase origin = td_client_origin(info);
  const char *texts[] = {info->name, info->token_name, origin.text};
  td_strip rest = row->cells[row->next++];
  td_ink ink = TD_INK_PLAIN;
  for (size_t i = 0; i < TD_COUNT_OF(texts); i++) {
    if (!*texts[i]) continue;
    if (ink == TD_INK_FAINT && td_canvas_measure(row->canvas, texts[i]) > rest.width) return;
    rest = td_canvas_write(row->canvas, rest, ink, texts[i]);
    rest = (td_strip){rest.row, rest.left + 1, rest.width - 1};
    ink = TD_INK_FAINT;
  }
}

static void add_request(struct row *row, const td_client_info *info,
                        const td_activity_info *activity) {
  td_strip rest = row->cells[row->next++];
  char text[64];
  if (activity) {
    snprintf(text, sizeof text, "%.32s ", activity->op);
    rest = td_canvas_write(row->canvas, rest, TD_INK_PLAIN, text);
    rest = td_canvas_write(row->canvas, rest, TD_INK_PLAIN, activity->name);
    snprintf(text, sizeof text, " +%" PRIu64, info->activity_total - 1);
    if (info->activity_total > 1) td_canvas_write(row->canvas, rest, TD_INK_FAINT, text);
  } else if (info->last_version) {
    rest = td_canvas_write(row->canvas, rest, TD_INK_FAINT, "got ");
    rest = td_canvas_write(row->canvas, rest, TD_INK_FAINT, info->last_name);
    snprintf(text, sizeof text, "@%" PRIu64, info->last_version);
    if ((int)strlen(text) <= rest.width) td_canvas_write(row->canvas, rest, TD_INK_FAINT, text);
  }
}

static void draw_client(const td_readings *readings, size_t index, struct row *row) {
  const td_client_reading *client = (const td_client_reading *)readings->clients.data + index;
  const td_client_info *info = client->info;
  const td_activity_info *activity = info->activity_count ? info->activities[0] : NULL;
  bool is_stuck = info->is_gone || (activity && strcmp(activity->state, "stalled") == 0);
  char text[32];
  snprintf(text, sizeof text, "%" PRIu64, info->id);
  add_text(row, TD_INK_FAINT, text);
  add_identity(row, info);
  add_text(row, is_stuck ? TD_INK_BAD : TD_INK_PLAIN, td_client_state(info, activity).text);
  add_request(row, info, activity);
  if (activity && activity->size)
    add_share(row,
              is_stuck            ? TD_INK_BAD
              : activity->version ? TD_INK_OUTWARD
                                  : TD_INK_INWARD,
              activity->done, activity->size);
  else
    add_text(row, TD_INK_FAINT, "-");
  add_short_size(row, client->rate, "/s");
  add_short_size(row, (double)info->held, "");
}

// Followers

static const struct column follower_columns[] = {{"FOLLOWER", 12, .growth = 1},
                                                 {"STATE", .width = 8},
                                                 {"LAG", 6, .is_right = true},
                                                 {"LAST ERROR", 10, .growth = 2, .shown_at = 56},
                                                 {0}};

static size_t count_followers(const td_readings *readings) {
  return readings->followers.size / sizeof(td_follower_reading);
}

static void draw_follower(const td_readings *readings, size_t index, struct row *row) {
  const td_follower_reading *reading =
      (const td_follower_reading *)readings->followers.data + index;
  const td_follower_info *info = reading->info;
  char text[1024];
  snprintf(text, sizeof text, "this, of %s", info->source);
  add_text(row, TD_INK_PLAIN, reading->is_own ? text : info->name);
  bool is_late = info->lag_ms || !info->is_ready;
  add_text(row,
           !info->is_connected || info->is_failing ? TD_INK_BAD
           : is_late                               ? TD_INK_WARNING
                                                   : TD_INK_GOOD,
           td_follower_state(info));
  add_text(row, TD_INK_PLAIN, info->lag_ms ? td_format_duration(info->lag_ms).text : "-");
  snprintf(text, sizeof text, "%s ago: %s", td_format_duration(info->error_age_ms).text,
           info->error);
  add_text(row, info->is_failing ? TD_INK_PLAIN : TD_INK_FAINT, *info->error ? text : "-");
}

// All of them

static const struct {
  const struct column *columns;
  size_t (*count)(const td_readings *readings);
  void (*draw)(const td_readings *readings, size_t index, struct row *row);
} panels[TD_PANELS] = {[TD_DEVICES_PANEL] = {device_columns, count_devices, draw_device},
                       [TD_PREFIXES_PANEL] = {prefix_columns, count_prefixes, draw_prefix},
                       [TD_CLIENTS_PANEL] = {client_columns, count_clients, draw_client},
                       [TD_FOLLOWERS_PANEL] = {follower_columns, count_followers, draw_follower}};

size_t td_panel_length(td_panel panel, const td_readings *readings) {
  return panels[panel].count(readings);
}

// Says what the rows leave out, or how old they are.
static td_phrase remark_on(td_panel panel, const td_readings *readings, int rows) {
  enum { FRESH_MILLISECONDS = 3000 };
  td_phrase remark = {""};
  uint64_t age_ms = (td_steady_now() - readings->prefixes_taken) / 1000;
  if (panel == TD_PREFIXES_PANEL && age_ms >= FRESH_MILLISECONDS)
    snprintf(remark.text, sizeof remark.text, " %.32s ago", td_format_duration(age_ms).text);
  else if (panel != TD_PREFIXES_PANEL && (size_t)rows < td_panel_length(panel, readings))
    snprintf(remark.text, sizeof remark.text, " %d of %zu", rows, td_panel_length(panel, readings));
  return remark;
}

void td_panel_draw(td_panel panel, const td_readings *readings, td_canvas *canvas, td_strip titles,
                   int rows) {
  const struct column *columns = panels[panel].columns;
  struct row row = lay_out(canvas, columns, titles);
  while (columns[row.next].title)
    add_text(&row, TD_INK_TITLE, columns[row.next].title);
  size_t widest = 0;
  while (!columns[widest].growth)
    widest++;
  td_strip rest = td_canvas_write(canvas, row.cells[widest], TD_INK_TITLE, columns[widest].title);
  td_phrase remark = remark_on(panel, readings, rows);
  if (td_canvas_measure(canvas, remark.text) <= rest.width)
    td_canvas_write(canvas, rest, TD_INK_FAINT, remark.text);
  for (int i = 0; i < rows; i++) {
    titles.row++;
    row = lay_out(canvas, columns, titles);
    panels[panel].draw(readings, (size_t)i, &row);
  }
}
