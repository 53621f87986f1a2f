#include <fmt/format.h>

#include <cstdlib>

#include "checkpoint/fixtures.h"
#include "checkpoint/safetensors/layout.h"

namespace lockstep::testing {
namespace {

// Shard name to header.
Json official_headers(const std::string& model) {
  const TempDir temp;
  const fs::path unpacked = temp.path() / "headers.json";
  const fs::path packed = shared_path("data/headers/" + model + ".headers.json.gz");
  EXPECT_EQ(
      std::system(fmt::format("gzip -dc '{}' > '{}'", packed.string(), unpacked.string()).c_str()),
      0);
  return read_json(unpacked);
}

// The model's config, index and headers. The weights are holes.
void write_official_folder(const std::string& model, const fs::path& folder) {
  const Json headers = official_headers(model);
  Json index;
  for (const auto& shard : headers.items()) {
    uint64_t end = 0;
    for (const auto& tensor : shard.value().items()) {
      index["weight_map"][tensor.key()] = shard.key();
      end = std::max(end, tensor.value()["data_offsets"][1].get<uint64_t>());
    }
    write_header(folder / shard.key(), shard.value().dump(), end);
  }
  write_file(folder / kIndexFile, index.dump(2));
  fs::copy_file(shared_path("data/configs/" + model + ".json"), folder / "config.json");
}

// Synth takes its types and shards from the layout.
void expect_official_layout(const SafetensorsCheckpoint& checkpoint, int first_file) {
  const Config& config = checkpoint.config();
  for (int shard = 0; shard < shard_count(config); ++shard) {
    const std::string file = fmt::format("model-{:05}-of-00048.safetensors", first_file + shard);
    for (const TensorSpec& spec : shard_layout(config, shard)) {
      ASSERT_EQ(checkpoint.tensor(spec.name).type, spec.official_type) << spec.name;
      ASSERT_EQ(checkpoint.tensor(spec.name).file->path().filename(), file) << spec.name;
    }
  }
}

TEST(OfficialFiles, AllOfFlashIsCheckedFromItsHeaders) {
  SKIP_WITHOUT_SHARED();
  const TempDir temp;
  write_official_folder("V4-Flash-0731", temp.path());
  const SafetensorsCheckpoint checkpoint(temp.path());
  EXPECT_EQ(checkpoint.tensors().size(), 72317U);
  uint64_t bytes = 0;
  for (const auto& entry : checkpoint.tensors()) bytes += entry.second.bytes;
  EXPECT_EQ(bytes, 166'878'536'440U);
  expect_official_layout(checkpoint, 1);
}

TEST(OfficialFiles, AllOfV41FlashIsCheckedFromItsHeaders) {
  SKIP_WITHOUT_SHARED();
  const TempDir temp;
  write_official_folder("V4.1-Flash", temp.path());
  const SafetensorsCheckpoint checkpoint(temp.path());
  // Less the image encoder, and a bias_vl in each layer and stage.
  EXPECT_EQ(checkpoint.tensors().size(), 96085U - 266 - 43);
  expect_official_layout(checkpoint, 2);
  const StoredMatrix table = checkpoint.table("layers.14.engram.embed.weight");
  EXPECT_EQ(table.rows, 384'016'682);
  EXPECT_EQ(table.scales.value().values.offset - table.values.offset, 384'016'682ULL * 256);
  EXPECT_EQ(table.scales.value().values.row_bytes, 8U);
  EXPECT_EQ(checkpoint.expert_count("layers.39."), 384);
  EXPECT_EQ(checkpoint.expert_count("mtp.2."), 128);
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
  for (const char* name : {"oracle/tiny-flash", "oracle/tiny-dspark", "oracle/tiny-v41"}) {
    const SafetensorsCheckpoint oracle(shared_path(name));
    const TinyFolder copy(oracle.config());
    EXPECT_EQ(placement(SafetensorsCheckpoint(copy.path())), placement(oracle));
  }
}

}  // namespace
}  // namespace lockstep::testing
