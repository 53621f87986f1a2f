#include "checkpoint/download.h"

#include <algorithm>

#include "base/error.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kAnnexPath = "/annex/objects/";

void check_exists(const fs::path& path) {
  std::error_code error;
  if (fs::status(path, error).type() != fs::file_type::not_found) return;
  const std::string target = fs::read_symlink(path, error).string();
  if (error) fail("{} is missing. {}", path.string(), how_to_complete(path.parent_path()));
  fail("{} is a dangling link to {}. {}", path.string(), target,
       target.find(kAnnexPath) != std::string::npos
           ? "Run `git annex get` in its folder."
           : "Download it again, or copy the folder together with what its links point to.");
}

std::string first_bytes(const File& file) {
  std::string bytes(std::min<uint64_t>(file.size(), 256), '\0');
  file.read(0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

// `text` is the start of a file that is not binary.
void check_text(const fs::path& path, std::string_view text) {
  text = without_byte_order_mark(text);
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  if (text.starts_with('{')) return;
  if (text.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder.",
         path.string());
  }
  if (text.starts_with('<')) {
    fail(
        "{} is an HTML page, not the file itself: the server sent a preview, a login form or an "
        "error. Download it again with `hf download`.",
        path.string());
  }
  if (text.find(kAnnexPath) != std::string_view::npos) {
    fail("{} is a git-annex pointer, not the file itself. Run `git annex get` in its folder.",
         path.string());
  }
}

}  // namespace

std::string cached_repository_name(const fs::path& repository) {
  constexpr std::string_view kPrefix = "models--";
  const std::string name = repository.filename().string();
  const size_t separator = name.find("--", kPrefix.size());
  if (!name.starts_with(kPrefix) || separator == std::string::npos) return "";
  return fmt::format("{}/{}", name.substr(kPrefix.size(), separator - kPrefix.size()),
                     name.substr(separator + 2));
}

std::string repository_of_snapshot(const fs::path& folder) {
  const fs::path snapshots = (folder / "").parent_path().parent_path();
  return snapshots.filename() == "snapshots" ? cached_repository_name(snapshots.parent_path()) : "";
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; it != end; it.increment(error)) {
    entries.push_back(it->path());
  }
  return entries;
}

std::string how_to_choose_quantisation(std::string_view repository) {
  if (repository.find("GGUF") == repository.npos && repository.find("gguf") == repository.npos)
    return "";
  return fmt::format(
      "Get one quantisation with `hf download {0} --include \"*QUANT*\"`, and name it as "
      "{0}:QUANT.",
      repository);
}

std::string how_to_complete(const fs::path& folder) {
  const std::string name = repository_of_snapshot(folder);
  if (name.empty()) return "Download the rest into that folder.";
  if (std::string advice = how_to_choose_quantisation(name); !advice.empty()) return advice;
  return fmt::format("The download is unfinished: `hf download {}` completes it.", name);
}

File open_gguf_download(const fs::path& path) {
  check_exists(path);
  File file = File::open(path);
  const std::string start = first_bytes(file);
  if (start.empty()) fail("{} is empty. Download it again.", path.string());
  // Both containers open with a count whose high bytes are zero.
  if (start.find('\0') == std::string::npos) check_text(path, start);
  return file;
}

File open_download(const fs::path& path) {
  File file = open_gguf_download(path);
  if (first_bytes(file).starts_with("GGUF"))
    fail("{} holds GGUF weights, despite its name. Name that file as the model.", path.string());
  return file;
}

std::string read_download(const fs::path& path) { return read_file(open_download(path).path()); }

}  // namespace lockstep
