#include "checkpoint/identity.h"

#include <chrono>
#include <fstream>
#include <thread>

#include "checkpoint/fixtures.h"

namespace lockstep::testing {
namespace {

struct Identified {
  std::string identity;
  uint64_t bytes_read = 0;
};

Identified identify(const fs::path& folder, const fs::path& memo_folder = {}, int threads = 1) {
  ThreadPool pool(threads);
  Identified result;
  uint64_t promised = 0;
  result.identity = to_hex(weights_identity(SafetensorsCheckpoint(folder), memo_folder, pool,
                                            [&](uint64_t done, uint64_t total) {
                                              EXPECT_GT(done, result.bytes_read);
                                              result.bytes_read = done;
                                              promised = total;
                                            }));
  EXPECT_EQ(result.bytes_read, promised);
  return result;
}

// In place, and with the modification time put back.
void flip_bit(const fs::path& path, uint64_t offset) {
  const auto modified = fs::last_write_time(path);
  {
    std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
    const int byte = file.seekg(static_cast<std::streamoff>(offset)).get();
    file.seekp(static_cast<std::streamoff>(offset)).put(static_cast<char>(byte ^ 1));
  }
  fs::last_write_time(path, modified);
}

// A shard is remembered only once its last change lies a clock tick back.
Identified identify_when_remembered(const fs::path& folder, const fs::path& memo_folder) {
  Identified result = identify(folder, memo_folder);
  for (int tries = 0; tries < 100 && result.bytes_read > 0; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    result = identify(folder, memo_folder);
  }
  return result;
}

TEST(Identity, PathsThreadsAndSpellingDoNotMatter) {
  const TinyFolder model;
  model.rewrite_tensors([](TensorMap&) {});
  ASSERT_GT(fs::file_size(model.path() / "model.safetensors"), 1U << 20);
  const Identified original = identify(model.path());
  EXPECT_EQ(original.bytes_read, fs::file_size(model.path() / "model.safetensors"));
  model.patch_config(R"({"transformers_version": "9.9"})");
  const TempDir copy;
  fs::copy(model.path(), copy.path(), fs::copy_options::recursive);
  EXPECT_EQ(identify(copy.path(), {}, 3).identity, original.identity);
}

TEST(Identity, OneBitOfAnyShardChangesIt) {
  const TinyFolder model;
  const std::string original = identify(model.path()).identity;
  int shards = 0;
  for (const auto& item : fs::directory_iterator(model.path())) {
    if (item.path().extension() != ".safetensors") continue;
    ++shards;
    for (const uint64_t offset : {item.file_size() / 2, item.file_size() - 1}) {
      flip_bit(item.path(), offset);
      EXPECT_NE(identify(model.path()).identity, original) << item.path();
      flip_bit(item.path(), offset);
    }
  }
  EXPECT_EQ(shards, 7);
  EXPECT_EQ(identify(model.path()).identity, original);
}

TEST(Identity, HolesCountAsTheZerosThatTheyReadAs) {
  Config config = synth_preset("tiny-v41");
  config.engram.vocab_size = 12000;  // tables of several chunks
  const TinyFolder model(config, {.written_experts = 0, .written_tables = false});
  const std::string sparse = identify(model.path(), {}, 2).identity;
  const fs::path shard = model.path() / "model-00015-of-00015.safetensors";
  const uint64_t in_table = (5 << 20) / 2;
  flip_bit(shard, in_table);
  EXPECT_NE(identify(model.path()).identity, sparse);
  flip_bit(shard, in_table);
  write_file(shard, read_file(shard));
  EXPECT_EQ(identify(model.path()).identity, sparse);
}

TEST(Identity, AConstantOfTheConfigChangesIt) {
  const TinyFolder model;
  const std::string original = identify(model.path()).identity;
  model.patch_config(R"({"rope_theta": 12345})");
  EXPECT_NE(identify(model.path()).identity, original);
}

TEST(Identity, TheMemoSparesReadingAndSeesAnEditInPlace) {
  const TinyFolder model;
  const TempDir temp;
  const fs::path memos = temp.path() / "memos";
  const Identified warm = identify_when_remembered(model.path(), memos);
  EXPECT_EQ(warm.bytes_read, 0U);
  EXPECT_EQ(warm.identity, identify(model.path()).identity);
  EXPECT_EQ(fs::status(memos).permissions(), fs::perms::owner_all);

  const uint64_t shard_bytes = fs::file_size(model.shard_of_layer_0());
  flip_bit(model.shard_of_layer_0(), shard_bytes - 1);
  const Identified edited = identify(model.path(), memos);
  EXPECT_EQ(edited.bytes_read, shard_bytes);
  EXPECT_NE(edited.identity, warm.identity);
  EXPECT_EQ(edited.identity, identify(model.path()).identity);
}

TEST(Identity, IsThatOfTheFilesThatAreOpenThoughOthersTakeTheirNames) {
  const TinyFolder model;
  const SafetensorsCheckpoint checkpoint(model.path());
  ThreadPool pool(1);
  const Digest original = weights_identity(checkpoint, {}, pool, {});
  const fs::path other = model.path() / "other";
  fs::copy_file(model.shard_of_layer_0(), other);
  flip_bit(other, fs::file_size(other) - 1);
  fs::rename(other, model.shard_of_layer_0());
  EXPECT_EQ(weights_identity(checkpoint, {}, pool, {}), original);
}

TEST(Identity, ADamagedOrUnwritableMemoOnlyCostsTime) {
  const TinyFolder model;
  const TempDir memos;
  const std::string original = identify_when_remembered(model.path(), memos.path()).identity;
  for (const auto& item : fs::directory_iterator(memos.path())) flip_bit(item.path(), 3);
  const Identified again = identify(model.path(), memos.path());
  EXPECT_EQ(again.identity, original);
  EXPECT_EQ(again.bytes_read, identify(model.path()).bytes_read);
  EXPECT_EQ(identify(model.path(), model.path() / "config.json" / "memos").identity, original);
}

}  // namespace
}  // namespace lockstep::testing
