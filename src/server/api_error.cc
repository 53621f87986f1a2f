#include "server/api_error.h"

#include <fmt/format.h>

#include <algorithm>
#include <new>
#include <string_view>

#include "engine/api/overflow.h"
#include "server/allowance.h"

namespace lockstep {
namespace {

// JsonField's messages start with the source and the path.
std::string field_named_in(std::string_view message) {
  const std::string start = std::string(kRequestSource) + ": `";
  if (!message.starts_with(start)) return "";
  message.remove_prefix(start.size());
  return std::string(message.substr(0, message.find('`')));
}

ApiError from_overflow(const ContextOverflow& overflow) {
  ApiError error(400, kContextLengthCode, overflow.what(), overflow.field);
  // Agents shorten their history when they see these words and numbers.
  error.anthropic_lead =
      fmt::format("prompt is too long: {} tokens > {} maximum. ", overflow.length,
                  std::min(overflow.limit, overflow.length - 1));
  return error;
}

ApiError from_refusal(const RequestError& error) {
  if (const auto* overflow = dynamic_cast<const ContextOverflow*>(&error)) {
    return from_overflow(*overflow);
  }
  if (error.kind == RequestError::Kind::kQueueFull) return {503, "queue_full", error.what()};
  return {400, "invalid_value", error.what(), error.field};
}

const char* anthropic_type(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 503:
      return "overloaded_error";
    default:
      return status < 500 ? "invalid_request_error" : "api_error";
  }
}

}  // namespace

ApiError to_api_error(const std::exception& error) {
  if (const auto* known = dynamic_cast<const ApiError*>(&error)) return *known;
  if (const auto* refusal = dynamic_cast<const RequestError*>(&error)) {
    return from_refusal(*refusal);
  }
  if (dynamic_cast<const Error*>(&error) != nullptr) {
    return {400, "invalid_value", error.what(), field_named_in(error.what())};
  }
  if (const auto* full = dynamic_cast<const NoRoom*>(&error)) {
    return full->lasting ? ApiError(400, "exceeds_memory", error.what())
                         : ApiError(503, "out_of_memory", error.what());
  }
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    return {503, "out_of_memory", "the server is out of memory; try again, or send less"};
  }
  return {500, "server_error", error.what()};
}

ApiError blame_field(const RequestError& error, const std::string& field) {
  const ApiError plain = from_refusal(error);
  // Clients know an overflow by its first words.
  ApiError named(plain.status, plain.code,
                 plain.code == kContextLengthCode
                     ? fmt::format("{} This is `{}`.", plain.what(), field)
                     : fmt::format("{}: `{}`: {}", kRequestSource, field, plain.what()),
                 field);
  named.anthropic_lead = plain.anthropic_lead;
  return named;
}

ApiError stopping_error() {
  return {503, "server_stopping", "the server is stopping; send the request again once it is back"};
}

JsonText openai_error(const ApiError& error) {
  const char* type = error.status < 500 ? "invalid_request_error" : "server_error";
  return json_object({{"error", json_object({{"message", error.what()},
                                             {"type", type},
                                             {"param", string_or_null(error.field)},
                                             {"code", error.code}})}});
}

JsonText anthropic_error(const ApiError& error) {
  return json_object({{"type", "error"},
                      {"error", json_object({{"type", anthropic_type(error.status)},
                                             {"message", error.anthropic_lead + error.what()}})}});
}

}  // namespace lockstep
