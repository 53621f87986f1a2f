#pragma once

#include <functional>
#include <semaphore>

#include "server/http/exchange.h"
#include "text/json_field.h"

namespace lockstep {

// Parses bodies within bounded memory: a parsed value takes many times the bytes of its text.
class BodyParser {
 public:
  // Reads the body, which must be a JSON object, and lends it to `use`. Throws Error.
  void with_body(HttpExchange& exchange, const std::function<void(const JsonField&)>& use);

 private:
  std::counting_semaphore<> large_bodies_{2};
};

}  // namespace lockstep
