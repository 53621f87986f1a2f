#include "checkpoint/safetensors/shards.h"

#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/download.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

fs::path find_single_shard(const fs::path& folder) {
  if (is_listed(folder / "model.safetensors")) return folder / "model.safetensors";
  std::vector<fs::path> shards;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; it != end; it.increment(error)) {
    // macOS leaves a hidden `._NAME` beside each file that it copies to another kind of disk.
    const bool hidden = it->path().filename().string().starts_with('.');
    if (it->path().extension() == ".safetensors" && !hidden) shards.push_back(it->path());
  }
  if (error) fail("cannot list {}: {}. Check the permissions.", folder.string(), error.message());
  if (shards.empty()) {
    fail("{} holds no weights: neither {} nor a .safetensors file. {}", folder.string(), kIndexFile,
         how_to_complete(folder));
  }
  const std::string stem = shards.front().stem().string();
  const bool one_of_several =
      stem.find("-of-") != std::string::npos && !stem.ends_with("-of-00001");
  if (shards.size() > 1 || one_of_several) {
    fail("{} is missing, and the weights are in several shards. {}", (folder / kIndexFile).string(),
         how_to_complete(folder));
  }
  return shards.front();
}

std::set<std::string> shard_names(const Json::object_t& weight_map, const fs::path& index) {
  std::set<std::string> names;
  for (const auto& [tensor, shard] : weight_map) {
    const auto* name = shard.get_ptr<const std::string*>();
    // An index must not lead out of its folder.
    if (name == nullptr || name->empty() || name->find('/') != std::string::npos ||
        name->find('\0') != std::string::npos) {
      fail("{} gives no plain file name for tensor {}. Download it again.", index.string(), tensor);
    }
    names.insert(*name);
  }
  return names;
}

[[noreturn]] void disagree(const fs::path& index, std::string_view how) {
  fail("{} disagrees with the shards: {}. Download them all from one revision of the model.",
       index.string(), how);
}

TensorMap read_indexed_shards(const fs::path& index) {
  const Json json = parse_json(read_download(index), index.string());
  const auto found = json.find("weight_map");
  if (found == json.end() || !found->is_object() || found->empty()) {
    fail("{} has no weight_map. Download it again.", index.string());
  }
  const auto& weight_map = found->get_ref<const Json::object_t&>();

  TensorMap tensors;
  for (const std::string& shard : shard_names(weight_map, index)) {
    TensorMap held = read_safetensors(index.parent_path() / shard);
    for (const auto& [name, tensor] : held) {
      const auto entry = weight_map.find(name);
      if (entry == weight_map.end() || entry->second.get_ref<const std::string&>() != shard) {
        disagree(index,
                 fmt::format("{} holds {}, which the index does not put there", shard, name));
      }
    }
    tensors.merge(held);
  }
  if (tensors.size() == weight_map.size()) return tensors;
  const auto absent = std::ranges::find_if(
      weight_map, [&](const auto& entry) { return !tensors.contains(entry.first); });
  disagree(index,
           fmt::format("{} does not hold {}", absent->second.get<std::string>(), absent->first));
}

}  // namespace

TensorMap read_shards(const fs::path& folder) {
  const fs::path index = folder / kIndexFile;
  return is_listed(index) ? read_indexed_shards(index)
                          : read_safetensors(find_single_shard(folder));
}

}  // namespace lockstep
