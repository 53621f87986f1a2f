#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "server/http/socket.h"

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

// One HTTP request and its response. Reading throws ApiError. Writing never throws: once the
// client has left or stopped reading, writes are dropped and peer() says so.
class HttpExchange {
 public:
  virtual ~HttpExchange() = default;

  virtual RequestHead read_head() = 0;
  // Need not be called, so that a request can be refused before its body is sent.
  virtual std::string read_body() = 0;

  virtual void add_header(std::string_view name, std::string_view value) = 0;
  virtual void respond(int status, std::string_view content_type, std::string_view body) = 0;

  // A 200 response in parts. Without end(), the client sees it cut off.
  virtual void begin(std::string_view content_type) = 0;
  virtual void write(std::string_view part) = 0;
  virtual void end() = 0;

  // Whether the status has been sent.
  virtual bool begun() const = 0;
  virtual Peer peer() const = 0;
  // Whether the connection is beyond --max-connections, and open only to be told so.
  virtual bool surplus() const = 0;
  // Whether the server is stopping and can wait no longer.
  virtual bool out_of_time() const = 0;
};

// Reads the request and responds.
using Handler = std::function<void(HttpExchange&)>;

}  // namespace lockstep
