#include "engine/api/request_size.h"

#include <algorithm>

#include "base/sizes.h"
#include "engine/api/choice.h"
#include "lockstep/options.h"
#include "text/grammar/token_trie.h"

namespace lockstep {

uint64_t sampling_bytes(const Sampling& sampling) {
  constexpr uint64_t kNode = 48;
  uint64_t bytes =
      kNode * sampling.logit_bias.size() + sizeof(int32_t) * sampling.stop_token_ids.size();
  for (const std::string& stop : sampling.stop) bytes += kNode + stop.size();
  return bytes;
}

uint64_t choices_bytes(const Sampling& sampling, uint64_t prompt_length) {
  uint64_t shared = 2 * kKiB + sampling_bytes(sampling) + 2 * sizeof(int32_t) * prompt_length;
  // A sequence's tokens move once as they grow.
  uint64_t each = sizeof(Choice) + 2 * kKiB + (2 * sizeof(int32_t) + 1) * prompt_length;
  for (const std::string& stop : sampling.stop) {
    shared += 128 + (1 + sizeof(int)) * stop.size();  // the search table
    each += sizeof(int);
  }
  return shared + sampling.n * each;
}

uint64_t constraint_bytes(const Request& request, int vocab_size) {
  uint64_t bytes = 0;
  bool has_pattern = false;
  const auto add_schema = [&](std::string_view text) {
    // Any value may become a rule and a shape.
    const auto starts_value = [](char c) { return c == ',' || c == '{'; };
    bytes += 8 * text.size() + 512 * std::ranges::count_if(text, starts_value);
    for (const char* keyword : {"\"pattern", "\"format\""}) {
      has_pattern = has_pattern || text.find(keyword) != std::string_view::npos;
    }
  };
  if (request.conversation) {
    for (const Tool& tool : request.conversation->tools) add_schema(tool.parameters);
    add_schema(request.conversation->response_schema);
  }
  if (request.constraint) {
    add_schema(request.constraint->text);
    has_pattern = has_pattern || request.constraint->kind == OutputConstraint::Kind::kRegex;
    for (const std::string& choice : request.constraint->choices) bytes += 48 + choice.size();
  }
  const uint64_t masks = uint64_t{kMaxSpeculativeTokens + 1} * request.sampling.n +
                         (has_pattern ? PatternMasks::kMaxMasks : 0);
  return bytes + masks * (128 + vocab_size / 8);
}

}  // namespace lockstep
