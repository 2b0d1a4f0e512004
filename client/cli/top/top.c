// The command that shows what a daemon is doing, as it happens.
#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "client/cli/cli.h"
#include "client/cli/print.h"
#include "client/cli/top/frame.h"
#include "client/cli/top/terminal.h"

enum {
  DEFAULT_INTERVAL_MS = 1000,
  DEFAULT_TIMEOUT_MS = 10000,
  PLAIN_WIDTH = 100,
  PLAIN_HEIGHT = 50,
};

struct top {
  td_cli *cli;
  td_look look;
  bool is_lost; // The last update has failed, for the reason in `trouble`.
  td_error trouble;
  td_readings readings;
};

static td_code flush(td_error *error) {
  return fflush(stdout) == 0 ? TD_OK
                             : td_fail_errno(error, errno, "cannot write to standard output");
}

static td_code draw(const struct top *self, td_error *error) {
  const char *address = self->cli->server.address;
  int width = PLAIN_WIDTH;
  int height = PLAIN_HEIGHT;
  td_terminal_size(&width, self->look.is_screen ? &height : &(int){0});
  td_canvas canvas;
  TD_TRY(td_canvas_init(&canvas, self->look, width, height, error));
  td_draw_frame(&canvas, &self->readings,
                (td_frame_notes){address ? address : getenv("TENSORD_ADDR"),
                                 self->is_lost ? self->trouble.message : NULL});
  td_canvas_print(&canvas, stdout);
  td_canvas_fini(&canvas);
  return flush(error);
}

static td_code update(struct top *self, td_error *error) {
  td_cli *cli = self->cli;
  if (!cli->client) TD_TRY(td_cli_connect(cli, error));
  return td_readings_update(&self->readings, cli->client, cli->interval, error);
}

static uint64_t next_time(const struct top *self) {
  return td_add(td_steady_now(), td_multiply(self->cli->interval, 1000));
}

// A rate needs two updates, so the first frame comes after one interval.
static td_code print_frames(struct top *self, td_error *error) {
  for (uint64_t i = 0; i < td_max(self->cli->count, 1); i++) {
    for (uint64_t due = next_time(self); td_steady_now() < due;)
      td_terminal_wait(due);
    TD_TRY(update(self, error));
    if (self->cli->json) {
      td_print_json(stdout, td_readings_json(&self->readings));
      TD_TRY(flush(error));
      continue;
    }
    if (i > 0) putchar('\n');
    TD_TRY(draw(self, error));
  }
  return TD_OK;
}

// A daemon that does not answer must not keep the user from quitting.
static bool wants_quit(void *unused) {
  (void)unused;
  return td_terminal_wait(0) == TD_WISH_QUIT;
}

// The view outlasts a daemon's restart: it keeps the last readings, and says what is wrong.
static td_code run_on_screen(struct top *self, td_error *error) {
  td_cli *cli = self->cli;
  uint64_t due = next_time(self);
  for (uint64_t updates = 0; !cli->count || updates < cli->count;) {
    TD_TRY(draw(self, error));
    if (td_terminal_wait(due) == TD_WISH_QUIT) break;
    if (td_steady_now() < due) continue;
    self->is_lost = update(self, &self->trouble) != TD_OK;
    if (self->is_lost) {
      td_client_close(cli->client);
      cli->client = NULL;
    }
    due = next_time(self);
    updates++;
  }
  return TD_OK;
}

static td_code show(struct top *self, td_error *error) {
  td_cli *cli = self->cli;
  if (!self->look.is_screen) {
    TD_TRY(update(self, error));
    return print_frames(self, error);
  }
  static char buffer[256 << 10]; // A frame that is written at once does not tear.
  setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
  cli->should_cancel = wants_quit;
  cli->reconnect = 0; // A lost connection shows at once, and each frame tries a new one.
  TD_TRY(update(self, error));
  if (!cli->timeout) cli->timeout = DEFAULT_TIMEOUT_MS;
  td_client_set_timeout(cli->client, cli->timeout);
  cli->wait_for_daemon = false;
  td_terminal_open();
  td_code code = run_on_screen(self, error);
  td_terminal_close();
  return code;
}

static td_code run(td_cli *cli, td_error *error) {
  struct top *self = td_allocate_zeroed(NULL, sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  if (!cli->interval) cli->interval = DEFAULT_INTERVAL_MS;
  self->cli = cli;
  self->look = td_terminal_look();
  self->look.is_screen &= !cli->json;
  self->readings.prefix = cli->operand_count ? cli->operands[0] : NULL;
  td_code code = show(self, error);
  td_readings_fini(&self->readings);
  td_deallocate(NULL, self, sizeof *self);
  return code;
}

const td_command td_command_top = {
    .name = "top",
    .operands = "[PREFIX]",
    .most_operands = 1,
    .summary = "watch the daemon's rates, room, transfers and followers",
    .details =
        "Shows the daemon's rates over time, its devices, the largest prefixes, the active\n"
        "clients and the followers. With PREFIX, the prefixes are those below it. The key q\n"
        "quits. Into a pipe, or with --json, it prints one frame after one interval,\n"
        "or as many as --count says.",
    .flags =
        (const td_flag[]){
            {"interval", 0, TD_FLAG_DURATION, "TIME", "the time between frames (1s)",
             TD_CLI_FIELD(interval), .least = 100},
            {"count", 0, TD_FLAG_COUNT, "N", "exit after N frames", TD_CLI_FIELD(count),
             .least = 1},
            {0},
        },
    .run = run,
};
