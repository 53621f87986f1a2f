// Pages on disk outlive a release, and only kArithmeticVersion tells that they are out of date.

#include "cache/disk/disk_cache.h"
#include "cache/sample_pools.h"
#include "engine/harness.h"

namespace lockstep::testing {
namespace {

struct Fingerprint {
  uint64_t logits = 0;  // of the trunk and the drafter
  uint64_t pages = 0;
};

// When a bit changes on purpose, raise kArithmeticVersion and record all of these again.
constexpr uint32_t kRecordedVersion = 2;
// By model, then by precision.
constexpr Fingerprint kRecordedPrints[3][3] = {
    {{0x180b7ee99e22723f, 0x9ebc96c5a0d52c53},
     {0xa9facfb29508c2dc, 0x665d06ccdda28d5a},
     {0x1674aca2d8517a91, 0x6d00f6eb06e8f968}},
    {{0xe76161261b48f42e, 0xa02aa2b48982e2d9},
     {0x5faa8d6cef23eb83, 0xf74f382e9d4b05b1},
     {0xeec876c3d663c01d, 0x7394076b971e9978}},
    {{0x84aae8e68ed7fbe6, 0x673555a571059994},
     {0xcd656c6ca12a7b06, 0x1007398014bf3d76},
     {0xc9a27a5a0a68fff2, 0x9ee94d383b8d3380}},
};

// Reads the first page of `tokens` back from the folder, as a later process would.
uint64_t stored_page_checksum(const LoadedModel& model, const std::filesystem::path& folder,
                              const Tokens& tokens) {
  PrefixCache::Hold hold;
  PrefixCache::add_keys(hold, tokens);
  const PerPool<size_t> sizes = model.cache_spec().page_bytes;
  std::vector<std::byte> history(sizes[kHistoryPool]);
  std::vector<std::byte> window(sizes[kWindowPool]);
  std::vector<std::byte> state(sizes[kShortStatePool]);
  using Parts = std::vector<std::span<std::byte>>;
  DiskCache disk(folder, model.options.cache_dir_size, model.cache_identity(folder));
  EXPECT_TRUE(disk.load(hold.keys[0], PagePart::kHistory, Parts{history}));
  const bool has_state = model.config().architecture == Architecture::kV4;
  EXPECT_TRUE(disk.load(hold.keys[0], PagePart::kRestorePoint,
                        has_state ? Parts{window, state} : Parts{window}));
  return checksum(history, checksum(window, checksum(state)));
}

Fingerprint fingerprint_of(const Synthetic& files, Precision precision) {
  TestModel model(files.folder(), small_options(precision));
  const TempDir folder;
  const Tokens prompt = random_tokens(133, 1);
  Fingerprint print;
  const auto add = [&](std::span<const std::byte> bytes) {
    print.logits = checksum(bytes, print.logits);
  };
  {
    const auto core = model.core({.depth = 2, .caching = true, .cache_dir = folder.path()});
    core->executor().set_tracer([&](const RowTrace& row) {
      if (row.operation.ends_with("logits")) add(row.bytes);
    });
    const Recorded sequence = model.sequence(prompt, hot_sampling(8, 1));
    sequence->send_logits_to(
        [&](int /*position*/, std::span<const float> logits) { add(std::as_bytes(logits)); });
    core->add(sequence);
    core->run_until_idle();
  }
  print.pages = stored_page_checksum(model.loaded, folder.path(), prompt);
  return print;
}

TEST(ArithmeticVersion, ChangesWheneverABitDoes) {
  EXPECT_EQ(kArithmeticVersion, kRecordedVersion) << "record the new version's checksums here";
  const Config configs[] = {synth_preset("tiny"), ragged_config(DrafterKind::kDspark),
                            ragged_v41_config()};
  for (size_t i = 0; i < std::size(configs); ++i) {
    const Synthetic files(configs[i]);
    for (const Precision precision : kAllPrecisions) {
      const Fingerprint found = fingerprint_of(files, precision);
      const Fingerprint& recorded = kRecordedPrints[i][static_cast<int>(precision)];
      EXPECT_TRUE(found.logits == recorded.logits && found.pages == recorded.pages) << fmt::format(
          "model {} in {} now gives {{{:#018x}, {:#018x}}}. If that is meant, raise "
          "kArithmeticVersion.",
          i, name_of(precision), found.logits, found.pages);
    }
  }
}

}  // namespace
}  // namespace lockstep::testing
