#include "tests/support/daemon.h"

#include <err.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_ARGUMENTS = 32, TIMEOUT_MS = 60000 };

const char *td_test_build_folder(void) {
  const char *build = getenv("TENSORD_BUILD");
  return build ? build : "build";
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status;
  (void)kind;
  (void)place;
  return remove(path);
}

void td_test_remove_folder(const char *path) {
  if (nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS) != 0) err(EXIT_FAILURE, "%s", path);
}

static void execute(const char *const *flags, int log) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/bin/tensord", td_test_build_folder());
  const char *arguments[MAX_ARGUMENTS] = {path, "--listen", "127.0.0.1:0"};
  for (size_t i = 3; flags && *flags && i + 1 < MAX_ARGUMENTS; i++)
    arguments[i] = *flags++;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(log, STDERR_FILENO);
  execv(path, (char **)arguments);
  warn("%s", path);
  _exit(EXIT_FAILURE);
}

td_test_daemon td_test_daemon_start(const char *const *flags) {
  int log[2];
  if (pipe2(log, O_CLOEXEC) != 0) err(EXIT_FAILURE, "pipe");
  td_test_daemon daemon = {.pid = fork()};
  if (daemon.pid < 0) err(EXIT_FAILURE, "fork");
  if (daemon.pid == 0) execute(flags, log[1]);
  close(log[1]);
  daemon.log = fdopen(log[0], "r");
  char line[1024] = "";
  while (daemon.log && fgets(line, sizeof line, daemon.log)) {
    if (sscanf(line, "tensord: listening on %127s", daemon.address) == 1) return daemon;
  }
  errx(EXIT_FAILURE, "the daemon did not start: %s", line);
}

td_client *td_test_daemon_connect(const td_test_daemon *daemon) {
  td_client_options options = {
      .struct_size = sizeof options, .address = daemon->address, .timeout_ms = TIMEOUT_MS};
  td_client *client;
  td_error error;
  if (td_client_connect(&options, &client, &error) != TD_OK)
    errx(EXIT_FAILURE, "%s", error.message);
  return client;
}

bool td_test_daemon_stop(td_test_daemon *daemon) {
  kill(daemon->pid, SIGTERM);
  char log[1 << 16];
  size_t size = fread(log, 1, sizeof log, daemon->log);
  fclose(daemon->log);
  int status;
  bool is_clean = waitpid(daemon->pid, &status, 0) == daemon->pid && status == 0;
  if (!is_clean) fwrite(log, 1, size, stderr);
  return is_clean;
}
