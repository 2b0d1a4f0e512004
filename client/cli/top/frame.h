// Lays out one picture of `tensorctl top`, for a canvas of any size.
#ifndef TD_CLI_TOP_FRAME_H
#define TD_CLI_TOP_FRAME_H

#include "client/cli/top/canvas.h"
#include "client/cli/top/readings.h"

typedef struct td_frame_notes {
  const char *address; // May be NULL.
  const char *trouble; // Why the readings are not up to date, or NULL.
} td_frame_notes;

// The readings must have a status.
void td_draw_frame(td_canvas *canvas, const td_readings *readings, td_frame_notes notes);

#endif
