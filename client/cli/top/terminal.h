// Takes over the terminal on standard output, and gives it back however the process ends or stops,
// short of SIGKILL and SIGSTOP. Signal handlers need its state, so there is only one.
#ifndef TD_CLI_TOP_TERMINAL_H
#define TD_CLI_TOP_TERMINAL_H

#include "client/cli/top/canvas.h"

// Tells what standard output and the user's locale can show.
td_look td_terminal_look(void);

void td_terminal_open(void);
void td_terminal_close(void);

// Leaves the two as they are if the size is unknown.
void td_terminal_size(int *inout_width, int *inout_height);

typedef enum td_wish { TD_WISH_NONE, TD_WISH_REDRAW, TD_WISH_QUIT } td_wish;

// Waits for a key, a resize, or this time on td_steady_now's clock. Once it has returned
// TD_WISH_QUIT, it always does. A terminal that is not open has no keys.
td_wish td_terminal_wait(uint64_t until);

#endif
