#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <initializer_list>
#include <new>

#include "cli/arguments.h"

namespace {

// If a standard stream is closed, the next file to be opened would get its number, and its text.
// Each stand-in faces the wrong way, so that using it still fails.
void reserve_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0)
      ::open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

}  // namespace

int main(int argc, char** argv) {
  reserve_standard_streams();
  // A closed pipe or a file beyond `ulimit -f` is then a write that fails, and no sudden death.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return lockstep::run_command_line(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("error: out of memory. Lower --memory, or raise the process's limit (ulimit -v).\n",
               stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
  }
  return 1;
}
