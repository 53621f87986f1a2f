#include "checkpoint/locate.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "checkpoint/download.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// As Python's expanduser: `~` and `~USER`. A service may run without HOME.
std::string expand_home(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const size_t end = std::min(path.find('/'), path.size());
  if (end == 1 && !environment("HOME").empty()) return environment("HOME") + path.substr(1);
  const passwd* user =
      end == 1 ? ::getpwuid(::getuid()) : ::getpwnam(path.substr(1, end - 1).c_str());
  return user != nullptr ? user->pw_dir + path.substr(end) : path;
}

// As Python's expandvars: `$NAME` and `${NAME}`, if set. Unit and .env files leave them unexpanded.
std::string expand_variables(std::string path) {
  const auto in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  for (size_t at = path.find('$'); at != std::string::npos; at = path.find('$', at)) {
    const bool braced = path[at + 1] == '{';
    const size_t first = at + (braced ? 2 : 1);
    size_t end = first;
    while (in_name(path[end])) ++end;
    const char* value = std::getenv(path.substr(first, end - first).c_str());
    if (value == nullptr || (braced && path[end] != '}')) {
      at = end;
      continue;
    }
    path.replace(at, end + (braced ? 1 : 0) - at, value);
    at += std::strlen(value);
  }
  return path;
}

// The order is that of the huggingface_hub package.
fs::path hub_cache() {
  for (const auto& [variable, below] : {std::pair{"HF_HUB_CACHE", ""},
                                        {"HUGGINGFACE_HUB_CACHE", ""},
                                        {"HF_HOME", "/hub"},
                                        {"XDG_CACHE_HOME", "/huggingface/hub"}}) {
    const std::string value = environment(variable);
    if (!value.empty()) return expand_variables(expand_home(value + below));
  }
  return expand_home("~/.cache/huggingface/hub");
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

// Empty for what cannot be listed.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; it != end; it.increment(error)) {
    entries.push_back(it->path());
  }
  return entries;
}

bool holds_extension(const fs::path& folder, std::string_view extension) {
  return std::ranges::any_of(entries_of(folder),
                             [&](const fs::path& path) { return path.extension() == extension; });
}

fs::path unless_gguf(const fs::path& folder) {
  if (holds_extension(folder, ".safetensors")) return folder;
  // Some publishers keep each quantisation in a folder of its own.
  const auto holds_gguf = [](const fs::path& path) { return holds_extension(path, ".gguf"); };
  if (holds_gguf(folder) || std::ranges::any_of(entries_of(folder), holds_gguf))
    refuse_gguf(folder);
  return folder;
}

bool is_hub_word(std::string_view word) {
  constexpr std::string_view kAllowed =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
  return !word.empty() && !word.starts_with('.') &&
         word.find_first_not_of(kAllowed) == std::string_view::npos;
}

// The snapshot of a cached repository that refs/main names. A download of a pinned revision writes
// no such file, and then the only snapshot is meant. Empty if there is none.
fs::path find_snapshot(const fs::path& repository) {
  const fs::path snapshots = repository / "snapshots";
  std::error_code error;
  if (fs::is_regular_file(repository / "refs/main", error)) {
    std::string revision = read_file(repository / "refs/main");
    revision.erase(revision.find_last_not_of(" \r\n") + 1);
    return is_hub_word(revision) && is_folder(snapshots / revision) ? snapshots / revision : "";
  }
  if (error == std::errc::permission_denied) {
    fail("cannot read {}: {}. Let this user read the cache.", repository.string(), error.message());
  }
  std::vector<fs::path> revisions = entries_of(snapshots);
  std::erase_if(revisions, [](const fs::path& path) { return !is_folder(path); });
  if (revisions.size() > 1) {
    fail("{} holds several revisions, and none is marked as main. Name one of its folders.",
         snapshots.string());
  }
  return revisions.empty() ? "" : revisions.front();
}

fs::path find_in_cache(std::string_view name) {
  const size_t slash = name.find('/');
  if (slash == std::string_view::npos || !is_hub_word(name.substr(0, slash)) ||
      !is_hub_word(name.substr(slash + 1))) {
    fail(
        "there is no folder \"{}\". Name a checkpoint's folder, or a downloaded repository such as "
        "deepseek-ai/DeepSeek-V4-Flash-0731 or deepseek-ai/DeepSeek-V4.1-Flash-1017.",
        name);
  }
  const fs::path cache = hub_cache();
  fs::path snapshot = find_snapshot(
      cache / fmt::format("models--{}--{}", name.substr(0, slash), name.substr(slash + 1)));
  if (snapshot.empty()) {
    fail("{} is neither a folder nor in the Hugging Face cache, {}. Get it with `hf download {}`.",
         name, cache.string(), name);
  }
  return snapshot;
}

}  // namespace

fs::path locate_model(std::string_view name) {
  const fs::path path(name);
  if (is_folder(path)) {
    // A repository's own folder in the cache is easily mistaken for its snapshot.
    const fs::path snapshot = is_folder(path / "blobs") ? find_snapshot(path) : "";
    return unless_gguf(snapshot.empty() ? path : snapshot);
  }
  if (path.extension() == ".gguf") refuse_gguf(path);
  std::error_code error;
  if (fs::exists(path, error)) {
    fail("{} is a file, but a model is a folder. Name the folder: {}", name,
         path.has_parent_path() ? path.parent_path().string() : ".");
  }
  if (error) fail("cannot examine {}: {}. Check the path.", name, error.message());
  return unless_gguf(find_in_cache(name));
}

}  // namespace lockstep
