#pragma once

#include <filesystem>
#include <string>

#include "base/file.h"

namespace lockstep {

// "owner/model" for a repository's folder in the Hugging Face cache, and empty for any other.
std::string cached_repository_name(const std::filesystem::path& repository);

// The fix for a file that `folder` lacks. In the Hugging Face cache, it is the command to run.
std::string how_to_complete(const std::filesystem::path& folder);

// Opens a file of a checkpoint, and names what a failed download leaves in a file's place: nothing,
// a dangling link, an empty file, a Git LFS or git-annex pointer, a web page, or a GGUF file.
File open_download(const std::filesystem::path& path);

// The whole of a small file, after the same checks.
std::string read_download(const std::filesystem::path& path);

// `path` is a GGUF file or a folder of them.
[[noreturn]] void refuse_gguf(const std::filesystem::path& path);

}  // namespace lockstep
