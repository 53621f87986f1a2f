#include "server/server.h"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "base/log.h"
#include "server/http/http_server.h"
#include "server/service.h"

namespace lockstep {
namespace {

constexpr int kSecondsAfterFault = 3;

std::atomic<bool> serving = false;
sem_t stop_requested;

void on_stop_signal(int /*signal*/) {
  if (!serving) _exit(0);  // Nothing has been computed that could be lost.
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

// Returns whether one came within a second.
bool wait_for_stop_signal() {
  timespec until{};
  clock_gettime(CLOCK_REALTIME, &until);
  ++until.tv_sec;
  return sem_timedwait(&stop_requested, &until) == 0;
}

// A stopped engine cannot recover. Clients get a moment to learn why; then the process ends, so
// that a supervisor can start another.
void serve_until_stopped(const Engine& engine) {
  for (int seconds_stopped = 0; !wait_for_stop_signal();) {
    const std::string fault = engine.fault();
    if (!fault.empty() && ++seconds_stopped > kSecondsAfterFault) throw Error(fault);
  }
}

}  // namespace

void run_server(const ServerOptions& options,
                const std::function<std::unique_ptr<Engine>()>& load) {
  handle_signals();
  Listener listener(options.host, options.port);
  const std::string url = listener.url();
  log_info("Listening on {}", url);
  if (!listener.is_loopback() && options.api_key.empty()) {
    log_warning(
        "anyone who can reach this port can use the model; set --api-key or LOCKSTEP_API_KEY");
  }

  // Destroyed in reverse order: the connections end before the engine does.
  std::unique_ptr<Engine> engine;
  Service service(options, listener.is_loopback());
  const HttpServer http(std::move(listener), options,
                        [&service](HttpExchange& exchange) { service.answer(exchange); });

  engine = load();
  serving = true;
  service.start(*engine);
  log_info("Ready. The chat page is at {}", url);
  serve_until_stopped(*engine);
  log_info("Stopping. Running requests have {} s to finish.", options.shutdown_timeout);
}

}  // namespace lockstep
