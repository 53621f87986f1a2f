#include <csignal>
#include <cstdio>
#include <new>

#include "cli/arguments.h"

int main(int argc, char** argv) {
  // A closed pipe is then an error that unwinds, and the disk cache still gets flushed.
  std::signal(SIGPIPE, SIG_IGN);
  try {
    return lockstep::run_command_line(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("error: out of memory. Lower --memory, or raise the process's limit.\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
  }
  return 1;
}
