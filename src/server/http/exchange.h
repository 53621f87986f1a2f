#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "server/allowance.h"

namespace lockstep {

inline constexpr std::string_view kJsonType = "application/json";

struct RequestHead {
  std::string method{};
  std::string path{};  // without the query or a final slash
  // By lower-case name. Of a repeated header, the first.
  std::map<std::string, std::string, std::less<>> headers{};

  // Empty if absent.
  std::string_view header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
};

// A peer that has finished sending may or may not still read; only a write tells.
enum class Peer { kOpen, kFinishedSending, kGone };

// One HTTP request and its response. No method blocks. The handler and the functions that continue
// it run one at a time, and the exchange ends when one returns without having called with_body() or
// wait(). Writing never throws: once the client has left or stopped reading, writes are dropped and
// peer() says so.
class HttpExchange {
 public:
  virtual ~HttpExchange() = default;

  // Throws what kept it from being read.
  virtual RequestHead head() = 0;
  // Reads the body and lends it to `use`, on a thread for long work. `then` gets what either threw.
  // Need not be called, so that a request can be refused before its body is sent.
  virtual void with_body(std::function<void(std::string_view)> use,
                         std::function<void(std::exception_ptr)> then) = 0;
  // Calls `then` within `seconds`. A waker, or a change in congested(), peer() or out_of_time(),
  // ends the wait early, and so may nothing at all.
  virtual void wait(double seconds, std::function<void()> then) = 0;
  // A function that any thread may call at any time.
  virtual std::function<void()> waker() = 0;

  virtual Account& account() = 0;
  // Claims memory until the whole response has been sent. Throws NoRoom.
  virtual void reserve_response(uint64_t bytes) = 0;

  virtual void add_header(std::string_view name, std::string_view value) = 0;
  virtual void respond(int status, std::string_view content_type, std::string_view body) = 0;

  // A 200 response in parts. Without end(), the client sees it cut off.
  virtual void begin(std::string_view content_type) = 0;
  virtual void write(std::string_view part) = 0;
  virtual void end() = 0;

  // Whether the status has been sent.
  virtual bool begun() const = 0;
  // Whether some of what was written waits for the client to read.
  virtual bool congested() const = 0;
  virtual Peer peer() const = 0;
  // Whether the connection is beyond --max-connections, and open only to be told so.
  virtual bool surplus() const = 0;
  // Whether the server is stopping and can wait no longer.
  virtual bool out_of_time() const = 0;
};

// Called once a request's head has arrived, or has failed to.
using Handler = std::function<void(HttpExchange&)>;

}  // namespace lockstep
