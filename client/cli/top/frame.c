#include "client/cli/top/frame.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "base/units.h"
#include "client/cli/print.h"
#include "client/cli/reported.h"
#include "client/cli/top/panels.h"

enum {
  WIDE = 120, // From this width on, the devices and the prefixes lie side by side.
  SHORT = 16, // Below this height, only the bytes have graphs.
  ROOMY = 20, // From this height on, there are empty rows between the parts.
  TALL = 40,  // From this height on, a graph has two rows.
  GUTTER = 4,
};

static void draw_heading(td_canvas *canvas, const td_readings *readings, td_frame_notes notes) {
  const td_daemon_status *status = readings->status;
  td_strip rest = {0, 0, canvas->width};
  if (notes.trouble) {
    td_canvas_write(canvas, rest, TD_INK_BAD, notes.trouble);
    return;
  }
  char text[256];
  snprintf(text, sizeof text, "tensord %.32s", status->version);
  rest = td_canvas_write(canvas, rest, TD_INK_STRONG, text);
  snprintf(text, sizeof text, "  up %.32s  %" PRIu64 " connection%s  ",
           td_format_duration(status->uptime_ms).text, status->connections,
           td_plural(status->connections));
  rest = td_canvas_write(canvas, rest, TD_INK_PLAIN, text);
  const char *hint = canvas->look.is_screen && rest.width >= 12 ? "  q quits" : "";
  td_canvas_write_right(canvas, rest, TD_INK_FAINT, hint);
  rest.width -= (int)strlen(hint);
  if (notes.address && rest.width >= 8) td_canvas_write(canvas, rest, TD_INK_FAINT, notes.address);
}

// Graphs

static const struct graph {
  const char *label;
  td_ink ink;
  bool is_bytes;
} graphs[TD_MEASURES] = {[TD_SENDS] = {"Sends", TD_INK_INWARD, false},
                         [TD_FETCHES] = {"Fetches", TD_INK_OUTWARD, false},
                         [TD_FAILURES] = {"Failures", TD_INK_BAD, false},
                         [TD_BYTES_IN] = {"In", TD_INK_INWARD, true},
                         [TD_BYTES_OUT] = {"Out", TD_INK_OUTWARD, true}};

static td_phrase format_rate(const struct graph *graph, const char *lead, double rate) {
  td_phrase phrase;
  snprintf(phrase.text, sizeof phrase.text, "%s%.32s/s", lead,
           (graph->is_bytes ? td_format_size((uint64_t)rate) : td_format_count(rate)).text);
  return phrase;
}

static double peak_of(const td_readings *readings, td_measure measure, size_t span) {
  double peak = 0;
  for (size_t age = 0; age < span; age++) {
    double rate = td_readings_rate(readings, measure, age);
    if (rate > peak) peak = rate;
  }
  return peak;
}

// From left to right come the label, the rates up to the newest, its figure, and the peak.
static void draw_graph(td_canvas *canvas, const td_readings *readings, td_measure measure, int row,
                       int rows) {
  enum { LABEL_WIDTH = 9, VALUE_WIDTH = 13, PEAK_WIDTH = 19 };
  const struct graph *graph = &graphs[measure];
  int base = row + rows - 1;
  int peak_width = canvas->width >= 64 ? PEAK_WIDTH : 0;
  int end = canvas->width - VALUE_WIDTH - peak_width;
  if (end < LABEL_WIDTH) end = LABEL_WIDTH;
  size_t width = (size_t)(end - LABEL_WIDTH);
  size_t span = td_min(td_readings_span(readings), width);
  double peak = peak_of(readings, measure, span);
  // Without a least scale, this program's own requests would fill the graphs of an idle daemon.
  double scale = graph->is_bytes ? 1 << 20 : 8;
  if (peak > scale) scale = peak;
  td_canvas_write(canvas, (td_strip){base, 0, LABEL_WIDTH}, TD_INK_TITLE, graph->label);
  for (size_t age = 0; age < width; age++) {
    double share = age < span ? td_readings_rate(readings, measure, age) / scale : 0;
    td_canvas_column(canvas, (td_strip){row, end - 1 - (int)age, 1}, rows,
                     share < 0.01 ? TD_INK_FAINT : graph->ink, share);
  }
  if (td_readings_span(readings) == 0) return;
  td_canvas_write_right(canvas, (td_strip){base, end, canvas->width - peak_width - end},
                        TD_INK_STRONG,
                        format_rate(graph, "", td_readings_rate(readings, measure, 0)).text);
  td_canvas_write_right(canvas, (td_strip){base, end + VALUE_WIDTH, peak_width}, TD_INK_FAINT,
                        format_rate(graph, "peak ", peak).text);
}

// Panels

// How many rows each panel gets below its titles.
struct layout {
  bool is_wide;
  int spacing; // The empty rows above each panel.
  int rows[TD_PANELS];
};

static int height_of_panel(const struct layout *layout, td_panel panel) {
  return layout->rows[panel] ? layout->spacing + 1 + layout->rows[panel] : 0;
}

static int height_of(const struct layout *layout) {
  int devices = height_of_panel(layout, TD_DEVICES_PANEL);
  int prefixes = height_of_panel(layout, TD_PREFIXES_PANEL);
  int height = layout->is_wide ? (devices > prefixes ? devices : prefixes) : devices + prefixes;
  return height + height_of_panel(layout, TD_CLIENTS_PANEL) +
         height_of_panel(layout, TD_FOLLOWERS_PANEL);
}

// The panels take turns to get a row, those that matter most in a small window first.
static void share_rows(struct layout *layout, const td_readings *readings, int room) {
  static const td_panel turns[] = {TD_CLIENTS_PANEL, TD_DEVICES_PANEL, TD_PREFIXES_PANEL,
                                   TD_FOLLOWERS_PANEL};
  for (bool has_grown = true; has_grown;) {
    has_grown = false;
    for (size_t i = 0; i < TD_COUNT_OF(turns); i++) {
      int *rows = &layout->rows[turns[i]];
      if ((size_t)*rows == td_panel_length(turns[i], readings)) continue;
      ++*rows;
      if (height_of(layout) <= room)
        has_grown = true;
      else
        --*rows;
    }
  }
}

static void draw_panels(td_canvas *canvas, const td_readings *readings, int top, int spacing) {
  struct layout layout = {.is_wide = canvas->width >= WIDE, .spacing = spacing};
  share_rows(&layout, readings, canvas->height - top);
  int half = (canvas->width - GUTTER) / 2;
  int bottom = top;
  for (td_panel panel = 0; panel < TD_PANELS; panel++) {
    bool is_beside = layout.is_wide && panel == TD_PREFIXES_PANEL;
    if (!is_beside) top = bottom;
    td_strip titles = {top + spacing, 0, canvas->width};
    if (layout.is_wide && panel == TD_DEVICES_PANEL) titles.width = half;
    if (is_beside) titles = (td_strip){titles.row, half + GUTTER, canvas->width - half - GUTTER};
    if (layout.rows[panel]) td_panel_draw(panel, readings, canvas, titles, layout.rows[panel]);
    if (top + height_of_panel(&layout, panel) > bottom)
      bottom = top + height_of_panel(&layout, panel);
  }
}

void td_draw_frame(td_canvas *canvas, const td_readings *readings, td_frame_notes notes) {
  int spacing = canvas->height >= ROOMY;
  int graph_rows = canvas->look.is_screen && canvas->height >= TALL ? 2 : 1;
  draw_heading(canvas, readings, notes);
  int row = 1 + spacing;
  for (td_measure measure = canvas->height >= SHORT ? 0 : TD_BYTES_IN; measure < TD_MEASURES;
       measure++, row += graph_rows)
    draw_graph(canvas, readings, measure, row, graph_rows);
  draw_panels(canvas, readings, row, spacing);
}
