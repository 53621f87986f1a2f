#include "engine/api/stop_strings.h"

#include <gtest/gtest.h>

#include <random>

namespace lockstep::testing {
namespace {

// The text before the first stop string to be completed, and that string: the longest, if several.
std::pair<std::string, std::string> plain_cut(const std::string& text,
                                              const std::vector<std::string>& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    std::string found;
    for (const std::string& stop : stops) {
      if (text.substr(0, end).ends_with(stop) && stop.size() > found.size()) found = stop;
    }
    if (!found.empty()) return {text.substr(0, end - found.size()), found};
  }
  return {text, ""};
}

TEST(StopStrings, CutLikeAPlainSearchHoweverTheTextIsSplit) {
  std::mt19937 random(1);
  const auto word = [&](size_t length) {
    std::string made(length, ' ');
    for (char& letter : made) letter = "aab"[random() % 3];
    return made;
  };
  for (int round = 0; round < 5000; ++round) {
    const std::vector<std::string> stops = {word(random() % 9), word(4 + random() % 5)};
    const std::string text = word(random() % 40);
    StopStrings search(stops);
    std::string shown;
    for (size_t at = 0, size = 0; at < text.size(); at += size) {
      size = random() % 6;
      shown += search.push(text.substr(at, size));
    }
    shown += search.finish();
    ASSERT_EQ(std::pair(shown, search.found() != nullptr ? *search.found() : ""),
              plain_cut(text, stops));
  }
}

TEST(StopStrings, HoldBackOnlyWhatMayStartOne) {
  StopStrings search({"</end>", "é!"});
  EXPECT_EQ(search.push("a </e"), "a ");
  EXPECT_EQ(search.push("x é"), "</ex ");
  EXPECT_EQ(search.finish(), "é");
}

TEST(StopStrings, PassAsTextUntilArmed) {
  StopStrings search({"ab"});
  std::string shown = search.push("xaba", false);
  EXPECT_EQ(search.found(), nullptr);
  shown += search.push("bc");
  EXPECT_EQ(shown, "xab");
  EXPECT_NE(search.found(), nullptr);
}

}  // namespace
}  // namespace lockstep::testing
