#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/hash.h"
#include "server/http/exchange.h"
#include "server/server.h"

namespace lockstep {

// Who may use the server. A key settles that, since no foreign page knows it. Without one, the
// Origin header keeps other sites' pages out, and the Host header those that had their own name
// resolve to this machine.
class AccessPolicy {
 public:
  // Throws Error for an allowed origin that is none.
  AccessPolicy(const ServerOptions& options, bool on_loopback);

  // These two throw ApiError.
  void check_site(const RequestHead& request) const;
  void check_key(const RequestHead& request) const;

  // Whether pages of this other origin may read responses.
  bool allows_origin(std::string_view origin) const;

 private:
  bool knows_host(const std::string& host) const;

  std::optional<Digest> key_;
  std::vector<std::string> origins_;
  std::vector<std::string> host_names_;
  bool on_loopback_;
};

}  // namespace lockstep
