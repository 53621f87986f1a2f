#pragma once

#include <filesystem>

namespace lockstep {

inline constexpr unsigned kPrivateFileMode = 0600;

// Creates the folder and its missing parents, for the owner alone. Those that exist keep their
// permissions.
void create_private_folder(const std::filesystem::path& folder);

}  // namespace lockstep
