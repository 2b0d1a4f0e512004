#include "client/cli/top/terminal.h"

#include <errno.h>
#include <langinfo.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/text.h"

// These choose the alternate screen, the cursor's visibility, and the wrapping of long lines.
#define ENTER "\033[?1049h\033[?25l\033[?7l"
#define LEAVE "\033[0m\033[?7h\033[?25h\033[?1049l"

enum { LARGEST_SIDE = 1000 };

// The signals that end or stop a process unless they are handled.
static const int signals[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGILL,  SIGABRT, SIGBUS,  SIGFPE, SIGUSR1,
                              SIGSEGV, SIGUSR2, SIGPIPE, SIGALRM, SIGTERM, SIGXCPU, SIGTSTP};

static struct {
  bool has_keys; // Standard input is a terminal, whose settings were `usual`.
  struct termios usual;
  volatile sig_atomic_t is_open;
  volatile sig_atomic_t is_stale; // The screen has to be drawn again.
  bool wants_quit;
} terminal;

// The program itself always runs in C.UTF-8.
static bool user_has_utf8(void) {
  locale_t locale = newlocale(LC_CTYPE_MASK, "", (locale_t)0);
  if (!locale) return false;
  bool is_utf8 = strcmp(nl_langinfo_l(CODESET, locale), "UTF-8") == 0;
  freelocale(locale);
  return is_utf8;
}

td_look td_terminal_look(void) {
  const char *kind = getenv("TERM");
  bool is_screen = isatty(STDOUT_FILENO) && !td_is_empty(kind) && strcmp(kind, "dumb") != 0;
  return (td_look){is_screen, is_screen && td_is_empty(getenv("NO_COLOR")), user_has_utf8()};
}

// Signal handlers call these two.

static void enter(void) {
  struct termios keys = terminal.usual;
  keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
  keys.c_cc[VMIN] = 1;
  keys.c_cc[VTIME] = 0;
  if (terminal.has_keys) tcsetattr(STDIN_FILENO, TCSANOW, &keys);
  (void)!write(STDOUT_FILENO, ENTER, strlen(ENTER));
}

static void leave(void) {
  (void)!write(STDOUT_FILENO, LEAVE, strlen(LEAVE));
  if (terminal.has_keys) tcsetattr(STDIN_FILENO, TCSANOW, &terminal.usual);
}

// Lets the signal have its usual effect. If that is a stop, this goes on when the process does.
static void on_signal(int number) {
  int saved_errno = errno;
  if (terminal.is_open) leave();
  struct sigaction ours;
  sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, &ours);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  raise(number);
  sigprocmask(SIG_UNBLOCK, &only, NULL);
  sigaction(number, &ours, NULL);
  if (terminal.is_open) enter();
  terminal.is_stale = true;
  errno = saved_errno;
}

static void on_resize(int number) {
  (void)number;
  terminal.is_stale = true;
}

// A signal that the process was told to ignore, as by nohup, stays ignored.
void td_terminal_open(void) {
  terminal.has_keys = tcgetattr(STDIN_FILENO, &terminal.usual) == 0;
  for (size_t i = 0; i < TD_COUNT_OF(signals); i++) {
    struct sigaction action;
    if (sigaction(signals[i], NULL, &action) != 0 || action.sa_handler != SIG_DFL) continue;
    action = (struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(signals[i], &action, NULL);
  }
  sigaction(SIGWINCH, &(struct sigaction){.sa_handler = on_resize, .sa_flags = SA_RESTART}, NULL);
  terminal.is_open = true;
  enter();
}

void td_terminal_close(void) {
  if (!terminal.is_open) return;
  fflush(stdout);
  leave();
  terminal.is_open = false;
}

void td_terminal_size(int *inout_width, int *inout_height) {
  struct winsize size;
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0 || size.ws_row == 0) return;
  *inout_width = (int)td_min(size.ws_col, LARGEST_SIDE);
  *inout_height = (int)td_min(size.ws_row, LARGEST_SIDE);
}

// The end of the input means that the terminal has gone.
static void read_keys(void) {
  char keys[64];
  ssize_t size = read(STDIN_FILENO, keys, sizeof keys);
  terminal.wants_quit |=
      size <= 0 || memchr(keys, 'q', (size_t)size) || memchr(keys, 'Q', (size_t)size);
  terminal.is_stale = true;
}

// The signals are held from the look at `is_stale` until the wait has begun.
td_wish td_terminal_wait(uint64_t until) {
  struct pollfd input = {terminal.is_open && terminal.has_keys ? STDIN_FILENO : -1, POLLIN, 0};
  sigset_t held, usual;
  sigemptyset(&held);
  sigaddset(&held, SIGWINCH);
  sigaddset(&held, SIGTSTP);
  sigprocmask(SIG_BLOCK, &held, &usual);
  uint64_t left =
      terminal.is_stale || terminal.wants_quit ? 0 : until - td_min(until, td_steady_now());
  struct timespec time = {(time_t)(left / 1000000), (long)(left % 1000000 * 1000)};
  if (ppoll(&input, 1, &time, &usual) > 0) read_keys();
  bool was_stale = terminal.is_stale;
  terminal.is_stale = false;
  sigprocmask(SIG_SETMASK, &usual, NULL);
  return terminal.wants_quit ? TD_WISH_QUIT : was_stale ? TD_WISH_REDRAW : TD_WISH_NONE;
}
