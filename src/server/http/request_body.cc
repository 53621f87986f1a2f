#include "server/http/request_body.h"

#include <algorithm>

#include "base/error.h"
#include "server/api_error.h"
#include "server/footprint.h"

namespace lockstep {
namespace {

// Twice what the longest context needs as token ids.
constexpr size_t kMaxValues = size_t{1} << 21;

JsonShape measure_json(std::string_view json) {
  JsonShape shape{.bytes = json.size()};
  size_t string_start = 0;
  bool in_string = false;
  for (size_t at = 0; at < json.size(); ++at) {
    const char c = json[at];
    if (c == '"') {
      in_string = !in_string;
      if (in_string) {
        string_start = at;
        ++shape.nodes;
      } else {
        shape.string_bytes += at - string_start;
        shape.longest_string = std::max(shape.longest_string, at - string_start);
      }
    } else if (in_string) {
      if (c == '\\') ++at;
    } else if (c == ',' || c == '[' || c == '{') {
      if (c != ',') ++shape.nodes;
      if (++shape.values <= kMaxValues) continue;
      throw ApiError(413, "request_too_large",
                     fmt::format("the body holds more than {} JSON values; send less", kMaxValues));
    }
  }
  return shape;
}

}  // namespace

void with_json(std::string_view body, bool tokenizes, Account& account,
               const std::function<void(const JsonField&)>& use) {
  if (body.empty()) fail("the request has no body; send a JSON object");
  const JsonShape shape = measure_json(body);
  Claim claim(account, "to be parsed; send less");
  claim.resize(parsing_bytes(shape) +
               (tokenizes ? tokenizing_bytes(shape.string_bytes, shape.longest_string) : 0));
  const JsonDocument document(body, kRequestSource);
  if (!document.root().is_object()) document.root().refuse("must be a JSON object");
  use(document.root());
}

}  // namespace lockstep
