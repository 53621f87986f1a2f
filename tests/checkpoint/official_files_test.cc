#include <fmt/core.h>

#include <cstdlib>

#include "checkpoint/fixtures.h"
#include "checkpoint/safetensors/layout.h"

namespace lockstep::testing {
namespace {

// Shard name to header.
Json official_headers() {
  const TempDir temp;
  const fs::path unpacked = temp.path() / "headers.json";
  const fs::path packed = shared_path("data/headers/V4-Flash-0731.headers.json.gz");
  EXPECT_EQ(
      std::system(fmt::format("gzip -dc '{}' > '{}'", packed.string(), unpacked.string()).c_str()),
      0);
  return read_json(unpacked);
}

TEST(OfficialFiles, AllOfFlashIsCheckedFromItsHeaders) {
  SKIP_WITHOUT_SHARED();
  const TempDir temp;
  const Json headers = official_headers();
  Json index;
  for (const auto& shard : headers.items()) {
    uint64_t end = 0;
    for (const auto& tensor : shard.value().items()) {
      index["weight_map"][tensor.key()] = shard.key();
      end = std::max(end, tensor.value()["data_offsets"][1].get<uint64_t>());
    }
    write_header(temp.path() / shard.key(), shard.value().dump(), end);
  }
  write_file(temp.path() / kIndexFile, index.dump(2));
  fs::copy_file(shared_path("data/configs/V4-Flash-0731.json"), temp.path() / "config.json");

  const SafetensorsCheckpoint checkpoint(temp.path());
  EXPECT_EQ(checkpoint.tensors().size(), 72317U);
  uint64_t bytes = 0;
  for (const auto& entry : checkpoint.tensors()) bytes += entry.second.bytes;
  EXPECT_EQ(bytes, 166'878'536'440U);

  // Synth takes its types and shards from the layout.
  const Config& config = checkpoint.config();
  for (int shard = 0; shard < shard_count(config); ++shard) {
    const std::string file = fmt::format("model-{:05}-of-00048.safetensors", shard + 1);
    for (const TensorSpec& spec : shard_layout(config, shard)) {
      ASSERT_EQ(checkpoint.tensor(spec.name).type, spec.official_type) << spec.name;
      ASSERT_EQ(checkpoint.tensor(spec.name).file->path().filename(), file) << spec.name;
    }
  }
}

TEST(OfficialFiles, TheFlashPresetHasThePublishedNumberOfTensors) {
  const Config config = synth_preset("flash");
  int tensors = 0;
  for (int shard = 0; shard < shard_count(config); ++shard) {
    for (const TensorSpec& spec : shard_layout(config, shard)) {
      tensors += has_scale(spec.official_type) ? 2 : 1;
    }
  }
  EXPECT_EQ(shard_count(config), 46);
  EXPECT_EQ(tensors, 69187);
}

TEST(OfficialFiles, SynthPlacesTensorsAsTheOraclesDo) {
  SKIP_WITHOUT_SHARED();
  const auto placement = [](const SafetensorsCheckpoint& checkpoint) {
    std::map<std::pair<std::string, uint64_t>, std::string> by_place;
    for (const auto& [name, tensor] : checkpoint.tensors()) {
      const std::string file = tensor.file->path().filename();
      by_place[{file, tensor.offset}] = fmt::format("{} {} {}", file, name, tensor.declared_type);
    }
    std::vector<std::string> in_order;
    in_order.reserve(by_place.size());
    for (const auto& entry : by_place) in_order.push_back(entry.second);
    return in_order;
  };
  for (const char* name : {"oracle/tiny-flash", "oracle/tiny-dspark"}) {
    const SafetensorsCheckpoint oracle(shared_path(name));
    const TinyFolder copy(oracle.config());
    EXPECT_EQ(placement(SafetensorsCheckpoint(copy.path())), placement(oracle));
  }
}

}  // namespace
}  // namespace lockstep::testing
