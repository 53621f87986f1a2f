#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "base/temporary_folder.h"
#include "lockstep/error.h"

namespace lockstep::testing {

// A path inside the project's source tree.
std::filesystem::path source_path(std::string_view relative);
// A path inside the reference material: $LOCKSTEP_SHARED, or ../shared beside the source tree.
std::filesystem::path shared_path(std::string_view relative);

using TempDir = TemporaryFolder;

// The message of the Error that `action` throws, or "no error".
template <typename Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace lockstep::testing

#define SKIP_WITHOUT_SHARED()                                             \
  if (!std::filesystem::exists(lockstep::testing::shared_path("oracle"))) \
  GTEST_SKIP() << "skipped: needs the reference material in ../shared"

#define EXPECT_CONTAINS(text, part) EXPECT_PRED_FORMAT2(::testing::IsSubstring, part, text)
