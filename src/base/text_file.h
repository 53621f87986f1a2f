#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "base/file.h"

namespace lockstep {

// A small text as plain data, whether it was a file of its own or a part of another.
struct TextFile {
  std::string source;  // names it in messages
  std::string contents;
  bool found = true;
};

// Looks a text up by its name in the official repository, such as "generation_config.json".
using FindText = std::function<TextFile(std::string_view name)>;

inline TextFile read_text_file(const std::filesystem::path& path) {
  return {path.string(), read_file(path)};
}

inline FindText texts_in(const std::filesystem::path& folder) {
  return [folder](std::string_view name) {
    const std::filesystem::path path = folder / name;
    return is_listed(path) ? read_text_file(path) : TextFile{path.string(), "", false};
  };
}

}  // namespace lockstep
