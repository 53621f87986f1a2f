#pragma once

// Finds GGUF files in folders. A split set stands as the path of its first part.

#include <filesystem>
#include <string_view>
#include <vector>

namespace lockstep {

// By its extension, or else by its first bytes.
bool is_gguf_file(const std::filesystem::path& path);

// The one model in `folder`, or else in its subfolders, whose name has `quantisation` if that is
// given. Empty if there is none, and an error that lists them if there are several.
std::filesystem::path find_gguf_model(const std::filesystem::path& folder,
                                      std::string_view quantisation = {});

// A file's folder, and then the one above if that is the top of a downloaded repository.
std::vector<std::filesystem::path> folders_beside(const std::filesystem::path& file);

// Those in folders_beside(), and in the subfolders of a repository. Some may be damaged, or be
// another model's.
std::vector<std::filesystem::path> find_gguf_drafters(const std::filesystem::path& model);
// Files of Engram tables, in the same places.
std::vector<std::filesystem::path> find_gguf_tables(const std::filesystem::path& model);

// Whether `word` is in `name`, whatever the case, with no letter or digit next to it.
bool mentions(std::string_view name, std::string_view word);

}  // namespace lockstep
