// The tables of `tensorctl top`.
#ifndef TD_CLI_TOP_PANELS_H
#define TD_CLI_TOP_PANELS_H

#include "client/cli/top/canvas.h"
#include "client/cli/top/readings.h"

typedef enum td_panel {
  TD_DEVICES_PANEL,
  TD_PREFIXES_PANEL,
  TD_CLIENTS_PANEL,
  TD_FOLLOWERS_PANEL,
  TD_PANELS,
} td_panel;

// Returns how many rows the panel would like below its titles. With none, it is left out.
size_t td_panel_length(td_panel panel, const td_readings *readings);

// Draws the titles in the strip, and the first `rows` rows below it.
void td_panel_draw(td_panel panel, const td_readings *readings, td_canvas *canvas, td_strip titles,
                   int rows);

// Returns a text such as "950", "12.3k" or "1.0M".
td_phrase td_format_count(double count);

#endif
