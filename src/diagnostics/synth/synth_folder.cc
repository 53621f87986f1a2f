#include "diagnostics/synth/synth_folder.h"

#include <sys/stat.h>

#include <string>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "checkpoint/safetensors/shards.h"
#include "diagnostics/synth/synth_config.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConfig = "config.json";
constexpr std::string_view kPendingConfig = "config.json.pending";

bool has_output_name(const fs::path& path) {
  const std::string name = path.filename().string();
  return name == kConfig || name == kPendingConfig || name == kIndexFile ||
         name == "generation_config.json" || name == "tokenizer.json" ||
         name == "tokenizer_config.json" ||
         (name.starts_with("model-") && name.ends_with(".safetensors"));
}

bool is_marked_synthetic(const fs::path& folder) {
  const fs::path config = folder / (fs::exists(folder / kConfig) ? kConfig : kPendingConfig);
  return fs::is_regular_file(config) && read_file(config).find(kSynthKey) != std::string::npos;
}

std::vector<fs::path> earlier_output(const fs::path& folder) {
  const bool marked = is_marked_synthetic(folder);
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (!marked || !has_output_name(entry.path()) || !fs::is_regular_file(entry.symlink_status())) {
      fail("{} holds {}, which synth did not write. Choose a new or empty folder.", folder.string(),
           entry.path().filename().string());
    }
    files.push_back(entry.path());
  }
  return files;
}

// Holes do not count.
uint64_t bytes_on_disk(const fs::path& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 ? static_cast<uint64_t>(status.st_blocks) * 512 : 0;
}

void check_room(const fs::path& folder, uint64_t needed, const std::vector<fs::path>& replaced) {
  uint64_t room = fs::space(folder).available;
  for (const fs::path& file : replaced) room += bytes_on_disk(file);
  if (needed <= room) return;
  const auto gigabytes = [](uint64_t bytes) { return static_cast<double>(bytes) / 1e9; };
  fail(
      "{} needs {:.2f} GB, but its disk has {:.2f} GB free. Free some space, or choose another "
      "disk.",
      folder.string(), gigabytes(needed), gigabytes(room));
}

}  // namespace

void begin_synthetic_folder(const fs::path& folder, uint64_t bytes, std::string_view config_json) {
  try {
    fs::create_directories(folder);
    const std::vector<fs::path> replaced = earlier_output(folder);
    check_room(folder, bytes, replaced);
    // In this order, an interruption leaves a folder that is marked and does not load.
    if (fs::exists(folder / kConfig)) fs::rename(folder / kConfig, folder / kPendingConfig);
    for (const fs::path& file : replaced) {
      if (file.filename() != kPendingConfig) fs::remove(file);
    }
    write_file(folder / kPendingConfig, config_json);
  } catch (const fs::filesystem_error& error) {
    fail("cannot write into {}: {}. Choose another folder.", folder.string(),
         error.code().message());
  }
}

void finish_synthetic_folder(const fs::path& folder) {
  std::error_code error;
  fs::rename(folder / kPendingConfig, folder / kConfig, error);
  if (error)
    fail("cannot write into {}: {}. Choose another folder.", folder.string(), error.message());
}

}  // namespace lockstep
