#include "backend/experts/expert_store.h"

#include <fstream>
#include <random>
#include <thread>

#include "checkpoint/fixtures.h"

namespace lockstep::testing {
namespace {

// The experts of a checkpoint's first two layers, of which `slots` are in memory.
struct LoadedExperts {
  LoadedExperts(const fs::path& folder, int slots, Precision precision = Precision::kInt8)
      : checkpoint(folder),
        store(checkpoint, std::array<std::string, 2>{"layers.0.", "layers.1."}, precision) {
    Packer packer;
    store.allocate(slots, arena, packer);
    packer.run({kernels_for(Isa::kAuto), pool});
  }

  // Returns how many had to be read.
  uint64_t fetch(const std::vector<int32_t>& ids) {
    const uint64_t before = store.disk_reads();
    store.fetch(ids, kernels_for(Isa::kAuto));
    return store.disk_reads() - before;
  }

  std::string packed(int32_t id) const {
    std::string bytes;
    for (const Matrix& matrix : {store[id].gate, store[id].up, store[id].down}) {
      bytes.append(reinterpret_cast<const char*>(matrix.data), matrix.bytes());
    }
    return bytes;
  }

  SafetensorsCheckpoint checkpoint;
  Arena arena;
  ThreadPool pool{3};
  ExpertStore store;
};

constexpr int kAllExperts = 32;

void expect_same_bytes_from_disk(const SynthOptions& options, Precision precision) {
  const TinyFolder folder(synth_preset("tiny"), options);
  const LoadedExperts resident(folder.path(), 1000, precision);
  ASSERT_TRUE(resident.store.all_in_memory());
  ASSERT_EQ(resident.store.slots(), kAllExperts);
  ASSERT_TRUE(resident.packed(0) != resident.packed(16));
  for (const int slots : {1, 4, kAllExperts - 1}) {
    LoadedExperts streamed(folder.path(), slots, precision);
    EXPECT_EQ(streamed.arena.bytes(), slots * streamed.store.slot_bytes());
    for (int step = 0; step < 40; ++step) {
      std::vector<int32_t> ids(std::min(slots, 1 + step % 4));
      for (size_t i = 0; i < ids.size(); ++i) ids[i] = (step * 13 + i * 5) % kAllExperts;
      streamed.fetch(ids);
      for (const int32_t id : ids) ASSERT_TRUE(streamed.packed(id) == resident.packed(id)) << id;
    }
  }
}

TEST(ExpertStore, Fp4ExpertsAreTheSameFromDisk) {
  expect_same_bytes_from_disk({}, Precision::kInt8);
}

TEST(ExpertStore, Fp8ExpertsAreTheSameFromDisk) {
  expect_same_bytes_from_disk({.fp8_experts = true}, Precision::kInt8);
  expect_same_bytes_from_disk({.fp8_experts = true}, Precision::kF32);
}

// Layer 0 has FP4 experts, and layer 1 FP8 ones.
class MixedFolder : public TinyFolder {
 public:
  MixedFolder() {
    constexpr const char* kShard = "model-00003-of-00007.safetensors";
    const TinyFolder fp8(synth_preset("tiny"), {.fp8_experts = true});
    fs::copy_file(fp8.path() / kShard, path() / kShard, fs::copy_options::overwrite_existing);
  }
};

// Three matrices of 8 blocks, of 17 lines in FP4 and 33 in int8.
constexpr uint64_t kFp4ExpertBytes = 3 * 8 * 17 * 64;
constexpr uint64_t kInt8ExpertBytes = 3 * 8 * 33 * 64;

TEST(ExpertStore, ExpertsOfDifferentSizesTakeOnlyTheirOwnBytes) {
  const MixedFolder folder;
  const LoadedExperts resident(folder.path(), kAllExperts);
  constexpr uint64_t kPair = kFp4ExpertBytes + kInt8ExpertBytes;
  EXPECT_EQ(resident.arena.bytes(), 16 * kPair);
  EXPECT_EQ(resident.store.room_within(16 * kPair).slots, kAllExperts);
  EXPECT_EQ(resident.store.room_within(16 * kPair - 1).slots, kAllExperts - 1);
  EXPECT_EQ(resident.store.room_within(0).bytes, kPair);
  EXPECT_EQ(resident.store.room_within(5 * kPair).slots, 10);
  EXPECT_EQ(resident.store.room_within(5 * kPair).fetch_limit, 5);
}

TEST(ExpertStore, ExpertsOfDifferentSizesAreTheSameFromDiskWithinAnyBudget) {
  const MixedFolder folder;
  const LoadedExperts resident(folder.path(), kAllExperts);
  std::mt19937 random(1);
  const auto some = [&](int count) {
    std::vector<int32_t> ids(count);
    for (int32_t& id : ids) id = static_cast<int32_t>(random() % kAllExperts);
    return ids;
  };
  for (const uint64_t budget : {80'000, 110'000, 400'000, 1'200'000}) {
    const ExpertStore::Room room = resident.store.room_within(budget);
    EXPECT_LE(room.bytes, budget);
    EXPECT_GT(room.bytes + kInt8ExpertBytes, budget);
    LoadedExperts streamed(folder.path(), room.slots);
    EXPECT_EQ(streamed.arena.bytes(), room.bytes);
    for (int step = 0; step < 300; ++step) {
      if (step % 3 == 0) streamed.store.expect(some(6), kernels_for(Isa::kAuto));
      const std::vector<int32_t> ids = some(room.fetch_limit);
      streamed.fetch(ids);
      for (const int32_t id : ids) ASSERT_TRUE(streamed.packed(id) == resident.packed(id)) << id;
    }
  }
}

TEST(ExpertStore, LayersMayHaveDifferentCountsOfExperts) {
  struct Pruned : SafetensorsCheckpoint {
    using SafetensorsCheckpoint::SafetensorsCheckpoint;
    int expert_count(std::string_view layer) const override {
      return layer == "layers.0." ? 5 : 16;
    }
  };
  const TinyFolder folder;
  const Pruned pruned(folder.path());
  LoadedExperts whole(folder.path(), kAllExperts);
  Arena arena;
  ExpertStore store(pruned, std::array<std::string, 2>{"layers.0.", "layers.1."}, Precision::kInt8);
  EXPECT_EQ(store.count(), 21);
  EXPECT_EQ(store.first_id(1), 5);
  Packer packer;
  store.allocate(1, arena, packer);
  store.fetch(std::array{store.first_id(1) + 3}, kernels_for(Isa::kAuto));
  const Matrix& down = store[store.first_id(1) + 3].down;
  EXPECT_EQ(std::memcmp(down.data, whole.store[16 + 3].down.data, down.bytes()), 0);
}

TEST(ExpertStore, EvictsTheLeastUsedThenTheNewestAndTheExpectedLast) {
  const TinyFolder folder;
  LoadedExperts experts(folder.path(), 3);
  const auto resident_after = [&](int32_t fetched) {
    experts.fetch({fetched});
    std::vector<int32_t> ids;
    for (int32_t id = 0; id < kAllExperts; ++id) {
      if (experts.store.is_resident(id)) ids.push_back(id);
    }
    return ids;
  };
  for (const int32_t id : {2, 3, 1, 1}) experts.fetch({id});
  EXPECT_EQ(resident_after(4), (std::vector{1, 2, 4}));
  experts.store.expect(std::array{2, 4}, kernels_for(Isa::kAuto));
  EXPECT_EQ(resident_after(5), (std::vector{2, 4, 5}));
  experts.store.expect(std::array{5}, kernels_for(Isa::kAuto));
  EXPECT_EQ(resident_after(6), (std::vector{2, 5, 6}));
}

// Between two uses of a favourite come more experts than there are slots, so recency would miss it.
TEST(ExpertStore, OftenUsedExpertsStayUnderACyclicScan) {
  const TinyFolder folder;
  LoadedExperts experts(folder.path(), 4);
  int scanned = 0;
  const auto reads_of_favourites = [&](int first, int steps) {
    uint64_t reads = 0;
    for (int step = 0; step < steps; ++step) {
      reads += experts.fetch({first, first + 1});
      for (int i = 0; i < 6; ++i) experts.fetch({4 + scanned++ % 28});
    }
    return reads;
  };
  reads_of_favourites(0, 5);
  EXPECT_EQ(reads_of_favourites(0, 100), 0);
  // Old favourites give way to new ones in less time than they took to earn their place.
  reads_of_favourites(2, 60);
  EXPECT_EQ(reads_of_favourites(2, 20), 0);
}

TEST(ExpertStore, ReadsAheadEachAbsentExpertOnceAndSparesThoseExpected) {
  const TinyFolder folder;
  const LoadedExperts resident(folder.path(), kAllExperts);
  LoadedExperts experts(folder.path(), 3);
  experts.fetch({1});
  experts.store.expect(std::array{1, 5, 5, 6, 7}, kernels_for(Isa::kAuto));
  while (!experts.store.has_arrived(5) || !experts.store.has_arrived(6)) std::this_thread::yield();
  EXPECT_FALSE(experts.store.has_arrived(7));
  EXPECT_EQ(experts.store.disk_reads(), 3);

  EXPECT_EQ(experts.fetch({1, 5, 6}), 0);
  for (const int32_t id : {1, 5, 6}) EXPECT_TRUE(experts.packed(id) == resident.packed(id)) << id;
}

TEST(ExpertStore, CountsAsUsedOnlyWhatIsFetched) {
  const TinyFolder folder;
  LoadedExperts experts(folder.path(), 3);
  experts.store.expect(std::array{5, 6}, kernels_for(Isa::kAuto));
  while (!experts.store.has_arrived(5) || !experts.store.has_arrived(6)) std::this_thread::yield();
  EXPECT_EQ(experts.store.used_disk_bytes(), 0);
  for (int i = 0; i < 2; ++i) experts.fetch({5});
  // FP4 is as large on disk as in memory.
  EXPECT_EQ(experts.store.used_disk_bytes(), kFp4ExpertBytes);
  EXPECT_EQ(experts.store.disk_bytes(), 2 * kFp4ExpertBytes);
}

// Each slot goes to another expert while its read is queued, running, being packed or done.
TEST(ExpertStore, AWrongGuessLeavesNothingInItsSlot) {
  const TinyFolder folder;
  const LoadedExperts resident(folder.path(), kAllExperts);
  LoadedExperts experts(folder.path(), 2);
  for (int step = 0; step < 200; ++step) {
    const std::vector<int32_t> right = {step % 16, (step + 5) % 16};
    experts.store.expect(std::array{16 + right[0], 16 + right[1]}, kernels_for(Isa::kAuto));
    std::this_thread::sleep_for(std::chrono::microseconds(step % 20 * step % 150));
    experts.store.expect(right, kernels_for(Isa::kAuto));
    experts.fetch(right);
    for (const int32_t id : right) ASSERT_TRUE(experts.packed(id) == resident.packed(id)) << id;
  }
}

TEST(ExpertStore, AShardThatShrinksGivesAnErrorAndNoHalfReadExpert) {
  const TinyFolder folder;
  const LoadedExperts resident(folder.path(), kAllExperts);
  LoadedExperts experts(folder.path(), 3);
  experts.fetch({16, 17, 18});
  const fs::path shard = folder.shard_of_layer_0();
  const std::string whole = read_file(shard);
  const auto modified = fs::last_write_time(shard);
  fs::resize_file(shard,
                  experts.checkpoint.tensor("layers.0.ffn.experts.9.w2.weight").offset + 100);

  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_CONTAINS(error_of([&] { experts.fetch({9, 16, 9}); }), shard.filename().string());
  }
  write_file(shard, whole);
  fs::last_write_time(shard, modified);
  for (const int32_t id : {9, 16, 17, 18}) {
    experts.fetch({id});
    EXPECT_TRUE(experts.packed(id) == resident.packed(id)) << id;
  }
}

TEST(ExpertStore, AReadAheadThatFailedIsTriedAgain) {
  const TinyFolder folder;
  const LoadedExperts resident(folder.path(), kAllExperts);
  LoadedExperts experts(folder.path(), 3);
  const fs::path shard = folder.shard_of_layer_0();
  const auto modified = fs::last_write_time(shard);
  fs::last_write_time(shard, modified - std::chrono::hours(1));
  experts.store.expect(std::array{9}, kernels_for(Isa::kAuto));
  while (!experts.store.has_arrived(9)) std::this_thread::yield();
  fs::last_write_time(shard, modified);
  EXPECT_EQ(experts.fetch({9}), 1);
  EXPECT_TRUE(experts.packed(9) == resident.packed(9));
}

// Overwrites the end of one of expert 3's tensors.
void expect_refused_by_name(bool fp8, const std::string& suffix, const std::string& nan) {
  const TinyFolder folder(synth_preset("tiny"), {.fp8_experts = fp8});
  LoadedExperts streamed(folder.path(), 2);
  const Tensor& tensor = streamed.checkpoint.tensor("layers.1.ffn.experts.3." + suffix);
  const auto modified = fs::last_write_time(tensor.file->path());
  std::fstream file(tensor.file->path(), std::ios::in | std::ios::out | std::ios::binary);
  file.seekp(static_cast<std::streamoff>(tensor.offset + tensor.bytes - nan.size()))
      << nan << std::flush;
  fs::last_write_time(tensor.file->path(), modified);

  for (const std::string& message : {error_of([&] { streamed.fetch({19}); }), error_of([&] {
                                       const LoadedExperts resident(folder.path(), kAllExperts);
                                     })}) {
    EXPECT_CONTAINS(message, tensor.name);
    EXPECT_CONTAINS(message, tensor.file->path().string());
    EXPECT_CONTAINS(message, "not a number");
  }
  EXPECT_EQ(streamed.fetch({18, 20}), 2);
}

TEST(ExpertStore, RefusesANanFp4Scale) { expect_refused_by_name(false, "w3.scale", "\xFF"); }
TEST(ExpertStore, RefusesANanFp8Weight) { expect_refused_by_name(true, "w2.weight", "\x7F"); }
TEST(ExpertStore, RefusesANanFp8Scale) { expect_refused_by_name(true, "w1.scale", "\xC0\x7F"); }

}  // namespace
}  // namespace lockstep::testing
