#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/file.h"

namespace lockstep {

// "owner/model" for a repository's folder in the Hugging Face cache, and empty for any other.
std::string cached_repository_name(const std::filesystem::path& repository);

// The same for one of its snapshots.
std::string repository_of_snapshot(const std::filesystem::path& folder);

bool is_folder(const std::filesystem::path& path);
// Empty for what cannot be listed.
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder);

// The fix for a file that `folder` lacks. In the Hugging Face cache, it is the command to run.
std::string how_to_complete(const std::filesystem::path& folder);
// The same for a repository of GGUF files, which may hold terabytes. Empty for any other name.
std::string how_to_choose_quantisation(std::string_view repository);

// Opens a file of a checkpoint, and names what a failed download leaves in a file's place: nothing,
// a dangling link, an empty file, a Git LFS or git-annex pointer, a web page, or a GGUF file.
File open_download(const std::filesystem::path& path);
// The same for a GGUF file.
File open_gguf_download(const std::filesystem::path& path);

// The whole of a small file, after the same checks.
std::string read_download(const std::filesystem::path& path);

}  // namespace lockstep
