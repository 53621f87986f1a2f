#include "server/server.h"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <optional>

#include "base/log.h"
#include "base/sizes.h"
#include "server/http/http_server.h"
#include "server/service.h"

namespace lockstep {
namespace {

constexpr int kSecondsAfterFault = 3;
// For the requests that come before the memory is planned, none of which has its body read.
constexpr uint64_t kMemoryWhileLoading = 2 * kMiB;

std::atomic<bool> serving = false;
std::atomic<bool> signalled = false;
sem_t stop_requested;  // by a signal or a fault

void on_stop_signal(int /*signal*/) {
  if (!serving) _exit(0);  // Nothing has been computed that could be lost.
  signalled = true;
  sem_post(&stop_requested);
}

void handle_signals() {
  sem_init(&stop_requested, 0, 0);
  struct sigaction action = {};
  action.sa_handler = on_stop_signal;
  action.sa_flags = SA_RESTART | SA_RESETHAND;  // The same signal again ends the process at once.
  sigaction(SIGTERM, &action, nullptr);
  sigaction(SIGINT, &action, nullptr);
}

// A stopped engine cannot recover. Clients get a moment to learn why; then the process ends, so
// that a supervisor can start another.
void serve_until_stopped(const Engine& engine) {
  while (sem_wait(&stop_requested) != 0) continue;
  if (signalled) return;
  timespec until{};
  clock_gettime(CLOCK_REALTIME, &until);
  until.tv_sec += kSecondsAfterFault;
  while (sem_timedwait(&stop_requested, &until) != 0 && errno == EINTR) continue;
  if (!signalled) throw Error(engine.fault());
}

}  // namespace

void run_server(const ServerOptions& options, const LoadEngine& load) {
  handle_signals();
  keep_heap_small();
  // Destroyed in reverse order: the connections end before the engine does.
  Allowance allowance(kMemoryWhileLoading);
  std::unique_ptr<Engine> engine;
  std::optional<Service> service;
  HttpServer http(options, allowance);

  const std::string url = http.url();
  log_info("Listening on {}", url);
  if (!http.is_loopback() && options.api_key.empty()) {
    log_warning(
        "anyone who can reach this port can use the model; set --api-key or LOCKSTEP_API_KEY");
  }
  http.start(
      std::bind_front(&Service::answer, &service.emplace(options, http.is_loopback(), allowance)));

  engine = load([] { sem_post(&stop_requested); });
  serving = true;
  service->start(*engine);
  log_info("Ready. The chat page is at {}", url);
  serve_until_stopped(*engine);
  log_info("Stopping. Running requests have {} s to finish.", options.shutdown_timeout);
}

}  // namespace lockstep
