#pragma once

#include <memory>
#include <string>

#include "server/http/exchange.h"
#include "server/server.h"

namespace lockstep {

// Serves any number of connections with a fixed number of threads, which sleep between events.
class HttpServer {
 public:
  // Binds the port. Throws Error.
  HttpServer(const ServerOptions& options, Allowance& allowance);
  // Closes the port, gives running requests the shutdown timeout, and ends those that remain.
  ~HttpServer();

  // Such as "http://127.0.0.1:8000".
  std::string url() const;
  bool is_loopback() const;

  void start(Handler handler);

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace lockstep
