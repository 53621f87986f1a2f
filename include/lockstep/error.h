#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace lockstep {

// Every failure that a user can fix. The message names the cause and the fix.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A request that was refused before it ran.
class RequestError : public Error {
 public:
  enum class Kind { kInvalid, kContextLength, kQueueFull };

  RequestError(Kind error_kind, std::string error_field, const std::string& message)
      : Error(message), kind(error_kind), field(std::move(error_field)) {}

  Kind kind;
  std::string field;  // such as "top_p"; may be empty
};

}  // namespace lockstep
