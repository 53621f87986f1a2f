#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/engine.h"
#include "server/request_defaults.h"

namespace lockstep {

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;        // 0 picks a free one
  std::string api_key{};  // empty for none
  // Such as "https://example.com", or "*" for all.
  std::vector<std::string> allowed_origins{};
  std::string served_model_name{};

  uint64_t max_body_size = uint64_t{32} << 20;
  int max_connections = 1024;

  // In seconds.
  double idle_timeout = 120;       // for a client that neither sends nor reads
  double keep_alive_interval = 5;  // the longest silence in a reply
  double shutdown_timeout = 5;     // how long running requests may go on after a signal

  RequestDefaults defaults{};
  uint64_t response_store_size = uint64_t{64} << 20;
  std::string metrics_prefix = "lockstep_";
};

// The engine must be given `on_fault`, and have memory for requests.
using LoadEngine = std::function<std::unique_ptr<Engine>(std::function<void()> on_fault)>;

// Listens, calls `load`, and serves until SIGTERM or SIGINT; then destroys the engine. Listening
// comes first, so that a port in use fails at once and /health can report the loading.
void run_server(const ServerOptions& options, const LoadEngine& load);

}  // namespace lockstep
