#include "support/files.h"

#include <cstdlib>

namespace lockstep::testing {

std::filesystem::path source_path(std::string_view relative) {
  return std::filesystem::path(LOCKSTEP_SOURCE_DIR) / relative;
}

std::filesystem::path shared_path(std::string_view relative) {
  const char* chosen = std::getenv("LOCKSTEP_SHARED");
  return (chosen != nullptr ? chosen : source_path("../shared")) / relative;
}

}  // namespace lockstep::testing
