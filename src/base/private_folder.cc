#include "base/private_folder.h"

#include <sys/stat.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace lockstep {

void create_private_folder(const std::filesystem::path& folder) {
  std::filesystem::path path;
  for (const std::filesystem::path& part : folder) {
    path /= part;
    if (::mkdir(path.c_str(), 0700) == 0) continue;
    const int code = errno;
    std::error_code ignored;
    if (std::filesystem::is_directory(path, ignored)) continue;
    fail("cannot create the folder {}: {}. Check the permissions, or choose another place.",
         path.string(),
         code == EEXIST ? "a file has that name" : std::generic_category().message(code));
  }
}

}  // namespace lockstep
