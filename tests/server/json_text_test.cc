#include "server/json_text.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

namespace lockstep {
namespace {

TEST(JsonText, NestsAndAppends) {
  JsonText object = json_object({{"a", json_array({1, true, nullptr, "x"})}, {"b", json_object()}});
  object.add("c", json_array().push(0.5));
  EXPECT_EQ(object.text(), R"({"a":[1,true,null,"x"],"b":{},"c":[0.5]})");
}

TEST(JsonText, AnyBytesMakeOneValidLine) {
  EXPECT_EQ(JsonText("\"\n\x01 \xFF \xE2\x82").text(),
            "\"\\\"\\n\\u0001 \xEF\xBF\xBD \xEF\xBF\xBD\"");
}

TEST(JsonText, AFloatReadAsADoubleIsExact) {
  std::mt19937 random(1);
  for (int i = 0; i < 10000; ++i) {
    const auto value = std::bit_cast<float>(static_cast<uint32_t>(random()));
    if (std::isfinite(value)) {
      ASSERT_EQ(std::stod(JsonText(value).text()), value);
    } else {
      ASSERT_EQ(JsonText(value).text(), "null");
    }
  }
}

}  // namespace
}  // namespace lockstep
