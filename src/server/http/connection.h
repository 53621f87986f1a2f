#pragma once

#include <atomic>
#include <cstdint>

#include "server/http/exchange.h"
#include "server/http/socket.h"
#include "server/server.h"

namespace lockstep {

// What the connections of one server share.
struct ConnectionContext {
  const ServerOptions& options;
  Handler handler;
  Alarm closing{};                       // read no more requests
  Alarm out_of_time{};                   // end the running ones
  std::atomic<uint64_t> body_bytes = 0;  // of the bodies that are arriving
};

// Speaks HTTP/1.1 on the calling thread until the connection ends.
void serve_connection(Socket socket, bool surplus, ConnectionContext& context);

}  // namespace lockstep
