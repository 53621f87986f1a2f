#pragma once

#include <exception>
#include <string>
#include <utility>

#include "lockstep/error.h"
#include "server/json_text.h"

namespace lockstep {

// Nobody receives this status; it marks in logs and metrics a request whose client left.
inline constexpr int kClientLeft = 499;
inline constexpr const char* kContextLengthCode = "context_length_exceeded";

// Why a request failed, in terms that every protocol can express.
class ApiError : public Error {
 public:
  ApiError(int http_status, std::string error_code, const std::string& message,
           std::string error_field = "")
      : Error(message),
        status(http_status),
        code(std::move(error_code)),
        field(std::move(error_field)) {}

  int status;
  std::string code;   // such as "invalid_api_key"
  std::string field;  // may be empty
  // What Anthropic's shape puts before the message, where its clients look for certain words.
  std::string anthropic_lead;
};

// The name by which errors refer to a request's body.
inline constexpr const char* kRequestSource = "the request";

// An Error is the request's fault, and any other exception the server's.
ApiError to_api_error(const std::exception& error);
// The same for a refusal whose cause is `field`, which its message does not name.
ApiError blame_field(const RequestError& error, const std::string& field);
ApiError stopping_error();

JsonText openai_error(const ApiError& error);
JsonText anthropic_error(const ApiError& error);

}  // namespace lockstep
