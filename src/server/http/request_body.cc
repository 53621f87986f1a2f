#include "server/http/request_body.h"

#include <memory>

#include "base/error.h"
#include "base/sizes.h"
#include "server/api_error.h"

namespace lockstep {
namespace {

constexpr size_t kLargeBody = kMiB;
// Twice what the longest context needs as token ids.
constexpr size_t kMaxValues = size_t{1} << 21;

void check_value_count(std::string_view json) {
  size_t count = 0;
  bool in_string = false;
  for (size_t at = 0; at < json.size(); ++at) {
    const char c = json[at];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++at;
    } else if ((c == ',' || c == '[' || c == '{') && ++count > kMaxValues) {
      throw ApiError(413, "request_too_large",
                     fmt::format("the body holds more than {} JSON values; send less", kMaxValues));
    }
  }
}

struct Release {
  void operator()(std::counting_semaphore<>* semaphore) const { semaphore->release(); }
};

}  // namespace

void BodyParser::with_body(HttpExchange& exchange,
                           const std::function<void(const JsonField&)>& use) {
  const std::string body = exchange.read_body();
  if (body.empty()) fail("the request has no body; send a JSON object");
  check_value_count(body);

  std::unique_ptr<std::counting_semaphore<>, Release> turn;
  if (body.size() > kLargeBody) {
    large_bodies_.acquire();
    turn.reset(&large_bodies_);
  }
  const JsonDocument document(body, kRequestSource);
  if (!document.root().is_object()) document.root().refuse("must be a JSON object");
  use(document.root());
}

}  // namespace lockstep
