#include "checkpoint/pre_tokenizer_json.h"

#include <fmt/format.h>

#include <array>
#include <string_view>

namespace lockstep {
namespace {

constexpr auto kSplits = std::to_array<std::string_view>({
    R"(\\p{N}{1,3})",
    R"([\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+)",
    R"re([!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|)re"
    R"re([^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|)re"
    R"re(\\s*[\r\n]+|\\s+(?!\\S)|\\s+)re",
});

}  // namespace

std::string pre_tokenizer_json() {
  std::string stages;
  for (const std::string_view pattern : kSplits) {
    stages += fmt::format(R"({{"type": "Split", "pattern": {{"Regex": "{}"}}, )"
                          R"("behavior": "Isolated", "invert": false}}, )",
                          pattern);
  }
  stages += R"({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, )"
            R"("use_regex": false})";
  return fmt::format(R"({{"type": "Sequence", "pretokenizers": [{}]}})", stages);
}

}  // namespace lockstep
