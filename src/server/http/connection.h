#pragma once

// Boost 1.74 uses std::exchange without including this.
#include <utility>

#include <atomic>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/thread_pool.hpp>
#include <cstdint>
#include <memory>

#include "server/http/exchange.h"
#include "server/server.h"

namespace lockstep {

// What the connections of one server share.
struct ConnectionContext {
  const ServerOptions& options;
  Allowance& allowance;
  Handler handler{};
  // Large bodies have threads of their own, so that they hold up no small one.
  boost::asio::thread_pool small_bodies{4};
  boost::asio::thread_pool large_bodies{2};
  // Whoever sets one of these two must wake the connections.
  std::atomic<bool> closing = false;      // read no more requests
  std::atomic<bool> out_of_time = false;  // end the running ones
  std::atomic<uint64_t> body_bytes = 0;   // of the bodies that are arriving
};

// Starts to speak HTTP/1.1 on a socket whose executor is a strand. `ticket` is let go when nothing
// else is left of the connection. Returns its waker.
std::function<void()> open_connection(boost::asio::ip::tcp::socket socket, bool surplus,
                                      ConnectionContext& context, std::shared_ptr<void> ticket);

}  // namespace lockstep
