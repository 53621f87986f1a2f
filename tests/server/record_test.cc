#include "server/record.h"

#include <gtest/gtest.h>

#include "server/metrics.h"

namespace lockstep {
namespace {

TEST(LogLine, EscapesWhatTheClientChose) {
  EXPECT_EQ(log_line({.method = "GET", .path = "/a\x1B[2J\n\xC2\x9B b", .status = 404}),
            "GET /a%1B[2J%0A%C2%9B%20b 404 0.000s");
}

TEST(LogLine, TellsALostPrefixFromANewOne) {
  const auto line = [](int matched) {
    return log_line({.usage = Usage{.prompt_tokens = 900,
                                    .cached_tokens = 256,
                                    .matched_tokens = matched,
                                    .start_seconds = 1}});
  };
  EXPECT_NE(line(256).find("miss_at=256 miss_cause=new_tokens"), std::string::npos);
  EXPECT_NE(line(768).find("miss_at=256 miss_cause=no_state_kept(seen_to=768)"), std::string::npos);
}

TEST(Metrics, BucketsAreCumulative) {
  Metrics metrics;
  for (const double seconds : {0.5, 2.0, 5000.0}) {
    metrics.count({.usage = Usage{.completion_tokens = 1, .first_token_seconds = seconds}});
  }
  const std::string text = metrics.text({});
  for (const std::string sample :
       {R"(bucket{le="0.25"} 0)", R"(bucket{le="0.5"} 1)", R"(bucket{le="3600"} 2)",
        R"(bucket{le="+Inf"} 3)", "sum 5002.5", "count 3"}) {
    EXPECT_NE(text.find("time_to_first_token_seconds_" + sample + "\n"), std::string::npos)
        << sample;
  }
}

}  // namespace
}  // namespace lockstep
