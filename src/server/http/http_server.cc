#include "server/http/http_server.h"

#include <sys/resource.h>

#include "base/log.h"

namespace lockstep {
namespace {

// Connections beyond the limit that still get an answer, be it a refusal or /health.
constexpr int kMaxSurplus = 64;

// The usual soft limit is 1,024 descriptors.
void allow_descriptors(int connections) {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_max < static_cast<rlim_t>(connections) + kMaxSurplus) {
    log_warning("only {} files may be open; raise `ulimit -n` or lower --max-connections",
                limit.rlim_max);
  }
}

}  // namespace

HttpServer::HttpServer(Listener listener, const ServerOptions& options, Handler handler)
    : context_{options, std::move(handler)} {
  allow_descriptors(options.max_connections);
  acceptor_ = std::thread(&HttpServer::accept_connections, this, std::move(listener));
}

HttpServer::~HttpServer() {
  context_.closing.raise();
  acceptor_.join();

  const auto all_ended = [this] { return regular_ + surplus_ == 0; };
  std::unique_lock lock(mutex_);
  connection_ended_.wait_until(lock, deadline_in(context_.options.shutdown_timeout), all_ended);
  context_.out_of_time.raise();
  connection_ended_.wait(lock, all_ended);
}

void HttpServer::accept_connections(Listener listener) {
  while (std::optional<Socket> socket = listener.accept(context_.closing)) {
    try {
      admit(std::move(*socket));
    } catch (const std::exception& error) {
      log_warning("dropped a connection: {}; lower --max-connections", error.what());
    }
  }
}

void HttpServer::admit(Socket socket) {
  const std::lock_guard lock(mutex_);
  const bool surplus = regular_ >= context_.options.max_connections;
  if (surplus && surplus_ >= kMaxSurplus) return;
  std::thread(&HttpServer::run_connection, this, std::move(socket), surplus).detach();
  ++(surplus ? surplus_ : regular_);
}

void HttpServer::run_connection(Socket socket, bool surplus) {
  try {
    serve_connection(std::move(socket), surplus, context_);
  } catch (const std::exception& error) {
    log_warning("dropped a connection: {}", error.what());
  }
  const std::lock_guard lock(mutex_);
  --(surplus ? surplus_ : regular_);
  connection_ended_.notify_all();
}

}  // namespace lockstep
