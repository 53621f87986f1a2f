#include "server/server.h"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "base/log.h"
#include "server/http_server.h"
#include "server/service.h"

namespace lockstep {
namespace {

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
  std::signal(SIGPIPE, SIG_IGN);  // The reader of the log may go away.
}

void wait_for_stop_signal() {
  while (sem_wait(&stop_requested) != 0) {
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
  wait_for_stop_signal();
  log_info("Stopping. Running requests have {} s to finish.", options.shutdown_timeout);
}

}  // namespace lockstep
