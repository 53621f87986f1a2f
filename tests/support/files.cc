#include "support/files.h"

#include <cstdlib>

#include "base/error.h"

namespace lockstep::testing {

std::filesystem::path source_path(std::string_view relative) {
  return std::filesystem::path(LOCKSTEP_SOURCE_DIR) / relative;
}

std::filesystem::path shared_path(std::string_view relative) {
  const char* chosen = std::getenv("LOCKSTEP_SHARED");
  return (chosen != nullptr ? chosen : source_path("../shared")) / relative;
}

TempDir::TempDir() {
  std::string name = (std::filesystem::temp_directory_path() / "lockstep-XXXXXX").string();
  if (::mkdtemp(name.data()) == nullptr) fail("cannot create {}", name);
  path_ = name;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace lockstep::testing
