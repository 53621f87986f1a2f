#pragma once

// A model's GGUF file, or the parts of a split one, named NAME-00001-of-00003.gguf and so on.
// Siblings are found by the name as given, because links in a cache lead to files named by hash.

#include <filesystem>
#include <string>
#include <vector>

#include "checkpoint/gguf/gguf_file.h"

namespace lockstep {

// The first part's keys, and every part's tensors.
struct GgufSet : GgufFile {
  std::vector<std::shared_ptr<const File>> parts;

  std::vector<const File*> files() const;
  // Refuses a tensor that the set has already.
  void add_part(const GgufFile& part);
};

// `path` is any part. Checks that all are there, whole and of one set.
GgufSet open_gguf_set(const std::filesystem::path& path);

// Of any part. It need not exist.
std::filesystem::path first_gguf_part(const std::filesystem::path& path);
// The file's name, without the numbers of a part and the extension.
std::string gguf_set_name(const std::filesystem::path& path);

}  // namespace lockstep
