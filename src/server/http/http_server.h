#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "server/http/connection.h"

namespace lockstep {

// Gives each connection a thread, so that no client's parsing, tokenizing or slowness delays
// another's. The threads sleep while the engine works.
class HttpServer {
 public:
  HttpServer(Listener listener, const ServerOptions& options, Handler handler);
  // Closes the port, gives running requests the shutdown timeout, and ends those that remain.
  ~HttpServer();

 private:
  void accept_connections(Listener listener);
  void admit(Socket socket);
  void run_connection(Socket socket, bool surplus);

  ConnectionContext context_;
  std::mutex mutex_;
  std::condition_variable connection_ended_;
  int regular_ = 0;
  int surplus_ = 0;
  std::thread acceptor_;
};

}  // namespace lockstep
