#include "checkpoint/gguf/gguf_set.h"

#include <algorithm>

#include "base/error.h"
#include "checkpoint/download.h"
#include "checkpoint/origins.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxGgufParts = 1000;

struct PartName {
  std::string set;
  int count = 0;  // 0 if the name is not that of a part
};

PartName parse_part_name(const fs::path& path) {
  constexpr std::string_view kForm = "-#####-of-#####";
  const std::string stem = path.stem().string();
  const auto fits = [](char form, char c) {
    return form == '#' ? c >= '0' && c <= '9' : c == form;
  };
  if (stem.size() < kForm.size() ||
      !std::equal(kForm.rbegin(), kForm.rend(), stem.rbegin(), fits)) {
    return {stem};
  }
  return {stem.substr(0, stem.size() - kForm.size()), std::stoi(stem.substr(stem.size() - 5))};
}

// `index` counts from 0, though names count from 1.
fs::path part_path(const fs::path& any_part, int index) {
  const PartName name = parse_part_name(any_part);
  if (name.count == 0) return any_part;
  return any_part.parent_path() / fmt::format("{}-{:05}-of-{:05}{}", name.set, index + 1,
                                              name.count, any_part.extension().string());
}

// A whole repository may hold terabytes of other quantisations, so the command names the set.
std::string how_to_complete_set(const fs::path& part) {
  for (const fs::path& root : {part.parent_path(), part.parent_path().parent_path()}) {
    const std::string repository = repository_of_snapshot(root);
    if (repository.empty()) continue;
    return fmt::format(
        "`hf download {} --include \"{}-*\"` completes the set.", repository,
        (part.parent_path() / gguf_set_name(part)).lexically_relative(root).string());
  }
  return "Download every part into that folder, under its own name.";
}

void require_parts(const fs::path& path, int count) {
  if (count > kMaxGgufParts) {
    fail("{} is named as one of {} parts, above the limit of {}. Restore its name.", path.string(),
         count, kMaxGgufParts);
  }
  std::vector<fs::path> missing;
  for (int index = 0; index < count; ++index) {
    if (!is_listed(part_path(path, index))) missing.push_back(part_path(path, index));
  }
  if (missing.empty()) return;
  fail("{} is missing{}. {}", missing[0].string(),
       missing.size() > 1
           ? fmt::format(", and so are {} more of the {} parts", missing.size() - 1, count)
           : "",
       how_to_complete_set(path));
}

constexpr std::string_view kOneSet = "Download every part from one folder of one repository.";

void check_place(const GgufFile& part, int index, int count) {
  const Settings settings = part.settings();
  // Joining the parts leaves a count of 0.
  const int own_count = std::max(1, settings.integer("split.count", 0, UINT16_MAX, 1));
  const int own_index = settings.integer("split.no", 0, UINT16_MAX, 0);
  if (own_index == index && own_count == count) return;
  const std::string path = part.file->path().string();
  if (count == 1) {
    fail(
        "{0} is part {1} of {2} of a split set, but its name does not end in "
        "-{1:05}-of-{2:05}.gguf, "
        "so the others cannot be found. Give the parts their own names.",
        path, own_index + 1, own_count);
  }
  fail(
      "{} is named as part {} of {}, but it is part {} of {}: it was renamed, or is from another "
      "set. {}",
      path, index + 1, count, own_index + 1, own_count, kOneSet);
}

int claimed_tensors(const GgufFile& part) {
  return part.settings().integer("split.tensors.count", 0, kMaxGgufTensors);
}

}  // namespace

void GgufSet::add_part(const GgufFile& part) {
  for (const auto& [name, tensor] : part.tensors) {
    const auto [other, is_new] = tensors.emplace(name, tensor);
    if (!is_new) {
      fail("{} is in {} too, so they are parts of two sets. {}", tensor.located(),
           other->second.file->path().filename().string(), kOneSet);
    }
  }
  parts.push_back(part.file);
}

std::vector<const File*> GgufSet::files() const {
  std::vector<const File*> all(parts.size());
  std::ranges::transform(parts, all.begin(), [](const auto& part) { return part.get(); });
  return all;
}

GgufSet open_gguf_set(const fs::path& path) {
  const int named_count = parse_part_name(path).count;
  require_parts(path, named_count);
  const int count = std::max(1, named_count);
  GgufSet set = {read_gguf(part_path(path, 0)), {}};
  set.parts.push_back(set.file);
  check_place(set, 0, count);
  check_gguf_data(set);
  if (count == 1) return set;

  const int tensors = claimed_tensors(set);
  std::vector<const File*> own_parts = {set.file.get()};
  for (int index = 1; index < count && std::ssize(set.tensors) <= tensors; ++index) {
    const GgufFile part = read_gguf(part_path(path, index));
    // One file of Engram tables may serve several sets.
    if (part.architecture() != "deepseek41-engram") {
      check_place(part, index, count);
      if (claimed_tensors(part) != tensors) {
        fail("{} is from a set of {} tensors, but the first part is from another set, of {}. {}",
             part.file->path().string(), claimed_tensors(part), tensors, kOneSet);
      }
      own_parts.push_back(part.file.get());
    }
    check_gguf_data(part);
    set.add_part(part);
  }
  if (std::ssize(set.tensors) != tensors) {
    fail("{} and its siblings hold {} tensors, not the set's {}, so they are parts of two sets. {}",
         set.file->path().string(), set.tensors.size(), tensors, kOneSet);
  }
  if (const std::optional<std::string> fault = find_mixed_origins(own_parts)) fail("{}", *fault);
  return set;
}

fs::path first_gguf_part(const fs::path& path) { return part_path(path, 0); }

std::string gguf_set_name(const fs::path& path) { return parse_part_name(path).set; }

}  // namespace lockstep
