#include "cache/disk/disk_cache.h"

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <random>
#include <thread>

#include "support/files.h"

namespace lockstep::testing {
namespace {

// Seeded sections of the given lengths.
class PageBytes {
 public:
  PageBytes(int seed, const std::vector<size_t>& lengths) {
    for (const size_t length : lengths) {
      std::minstd_rand random(1 + seed * 16 + buffers_.size());
      for (std::byte& byte : buffers_.emplace_back(length)) byte = std::byte(random() >> 8);
    }
  }

  std::vector<std::span<std::byte>> sections() { return {buffers_.begin(), buffers_.end()}; }
  bool operator==(const PageBytes&) const = default;

 private:
  std::vector<std::vector<std::byte>> buffers_;
};

class DiskCacheTest : public ::testing::Test {
 protected:
  using Path = std::filesystem::path;
  using Lengths = std::vector<size_t>;
  using Pages = std::vector<int>;

  static constexpr PagePart kHistory = PagePart::kHistory;
  static constexpr PagePart kRestore = PagePart::kRestorePoint;
  static constexpr uint64_t kEntryBytes = 88 + 16 + 8 + 1000;

  static Digest key(int number) { return sha256({std::as_bytes(std::span(&number, 1))}); }

  static void save(DiskCache& cache, int page, PagePart part = kHistory,
                   const Lengths& lengths = {1000}) {
    cache.save(key(page), part, PageBytes(page, lengths).sections());
  }

  // Whatever is loaded must be what was saved.
  static bool load(DiskCache& cache, int page, PagePart part = kHistory,
                   const Lengths& lengths = {1000}) {
    PageBytes loaded(page + 1, lengths);
    if (!cache.load(key(page), part, loaded.sections())) return false;
    EXPECT_TRUE(loaded == PageBytes(page, lengths)) << "page " << page;
    return true;
  }

  // As the pages of a sequence are saved. Returns their keys.
  static std::vector<Digest> save_prefix(DiskCache& cache, int first, int count,
                                         bool with_points = false) {
    std::vector<Digest> keys;
    for (int page = first; page < first + count; ++page) {
      PageBytes bytes(page, {1000});
      if (page == first) save(cache, page);
      if (page > first) cache.save_after(keys.back(), key(page), kHistory, bytes.sections());
      keys.push_back(key(page));
      if (with_points) cache.save_after(key(page), key(page), kRestore, bytes.sections());
    }
    return keys;
  }

  Path folder() const { return temp_.path() / "new folder" / "cache"; }

  std::unique_ptr<DiskCache> open(uint64_t max_bytes = kGiB, int model = -1) const {
    return std::make_unique<DiskCache>(folder(), max_bytes, key(model));
  }

  Path file_of(int page, PagePart part = kHistory) const {
    return folder() / (to_hex(EntryLabel{key(-1), key(page), part}.digest()) +
                       (part == kHistory ? ".lockstep-history" : ".lockstep-restore"));
  }

  std::vector<Path> files() const {
    return {std::filesystem::directory_iterator(folder()), std::filesystem::directory_iterator()};
  }

  uint64_t total_bytes() const {
    uint64_t bytes = 0;
    for (const Path& file : files()) bytes += std::filesystem::file_size(file);
    return bytes;
  }

  Pages stored(PagePart part = kHistory) const {
    Pages pages;
    for (int page = 0; page < 100; ++page) {
      if (std::filesystem::exists(file_of(page, part))) pages.push_back(page);
    }
    return pages;
  }

  static void set_age(const Path& file, int hours) {
    write_use(file, {wall_clock() - hours * int64_t{3'600'000'000},
                     read_use(file).value_or(EntryUse{}).hits});
  }

  // Writes past this length fail, or with SIGXFSZ not ignored kill the process.
  static void limit_files(rlim_t bytes) {
    const rlimit files = {bytes, bytes};
    const rlimit cores = {0, 0};
    setrlimit(RLIMIT_FSIZE, &files);
    setrlimit(RLIMIT_CORE, &cores);
  }

 private:
  TempDir temp_;
};

TEST_F(DiskCacheTest, EntriesAreThereAtOnceAndAfterARestart) {
  const Lengths lengths = {3000, 0, 17, 0};
  auto cache = open();
  for (int page = 0; page < 50; ++page) {
    EXPECT_FALSE(cache->contains(key(page), kRestore));
    save(*cache, page, kRestore, lengths);
    EXPECT_TRUE(cache->contains(key(page), kRestore));
    EXPECT_TRUE(load(*cache, page, kRestore, lengths));
  }
  cache.reset();
  cache = open();
  for (int page = 0; page < 50; ++page) {
    EXPECT_TRUE(load(*cache, page, kRestore, lengths));
    EXPECT_FALSE(cache->contains(key(page), kHistory));
    EXPECT_FALSE(load(*cache, page, kHistory, lengths));
  }
}

TEST_F(DiskCacheTest, TheBytesAreThoseOfVersion1) {
  save(*open(), 7, kRestore, {5, 0});
  const auto text = [](const auto& value) {
    return std::string(reinterpret_cast<const char*>(&value), sizeof(value));
  };
  const auto sum = [](const std::string& bytes, uint64_t seed = 0) {
    return checksum(std::as_bytes(std::span(bytes)), seed);
  };
  PageBytes page(7, {5});
  const std::string payload(reinterpret_cast<const char*>(page.sections()[0].data()), 5);
  const std::string header =
      "LOCKPAGE" + text(1U) + text(1U) + text(key(-1)) + text(key(7)) + text(uint64_t{2});
  const std::string table =
      text(uint64_t{5}) + text(sum(payload)) + text(uint64_t{0}) + text(sum(""));
  const std::string named = text(1U) + text(key(-1)) + text(key(7));
  const std::string name = to_hex(sha256({std::as_bytes(std::span(named))})) + ".lockstep-restore";
  EXPECT_EQ(read_file(folder() / name), header + table + text(sum(table, sum(header))) + payload);
}

TEST_F(DiskCacheTest, OnlyTheOwnerCanRead) {
  save(*open(), 0);
  using std::filesystem::perms;
  EXPECT_EQ(status(folder()).permissions(), perms::owner_all);
  EXPECT_EQ(status(folder().parent_path()).permissions(), perms::owner_all);
  EXPECT_EQ(status(file_of(0)).permissions(), perms::owner_read | perms::owner_write);
}

TEST_F(DiskCacheTest, AnotherIdentityMissesAndSharesTheBound) {
  save(*open(), 0);
  EXPECT_FALSE(open(kGiB, -2)->contains(key(0), kHistory));
  EXPECT_FALSE(load(*open(kGiB, -2), 0));
  EXPECT_TRUE(load(*open(), 0));
  save(*open(kEntryBytes, -2), 1);
  EXPECT_EQ(total_bytes(), kEntryBytes);
  EXPECT_FALSE(load(*open(), 0));
}

TEST_F(DiskCacheTest, AForeignEntryUnderOurNameMisses) {
  save(*open(kGiB, -2), 0);
  rename(files().at(0), file_of(0));
  EXPECT_FALSE(load(*open(), 0));
  save(*open(), 1);
  copy_file(file_of(1), file_of(2));
  copy_file(file_of(1), file_of(1, kRestore));
  EXPECT_FALSE(load(*open(), 2));
  EXPECT_FALSE(load(*open(), 1, kRestore));
}

TEST_F(DiskCacheTest, AnyDamageIsAMissAndIsDeleted) {
  save(*open(), 0, kRestore, {20, 0, 9});
  const std::string good = read_file(file_of(0, kRestore));
  std::vector<std::string> damaged = {good + "x"};
  for (size_t at = 0; at < good.size(); ++at) {
    damaged.push_back(good.substr(0, at));
    damaged.emplace_back(good)[at] ^= static_cast<char>(1 << at % 8);
  }
  const auto cache = open();
  for (const std::string& bytes : damaged) {
    write_file(file_of(0, kRestore), bytes);
    EXPECT_FALSE(load(*cache, 0, kRestore, {20, 0, 5}));
    EXPECT_FALSE(cache->contains(key(0), kRestore));
  }
  write_file(file_of(0, kRestore), good);
  EXPECT_TRUE(load(*cache, 0, kRestore, {20, 0, 5}));
}

TEST_F(DiskCacheTest, AnEntryWithoutDrafterStateIsReplacedAndNotTheReverse) {
  for (const bool restart : {false, true}) {
    const int page = restart ? 1 : 0;
    auto cache = open();
    const auto save_lengths = [&](const Lengths& lengths) {
      save(*cache, page, kRestore, lengths);
      if (!restart) return;
      cache.reset();
      cache = open();
    };
    save_lengths({100, 50});
    EXPECT_FALSE(load(*cache, page, kRestore, {120, 50}));
    EXPECT_FALSE(load(*cache, page, kRestore, {100, 50, 1}));
    save_lengths({120, 50});
    save_lengths({100, 50});
    EXPECT_TRUE(load(*cache, page, kRestore, {120, 50}));
    EXPECT_TRUE(load(*cache, page, kRestore, {100, 50}));
  }
}

TEST_F(DiskCacheTest, SavingAgainWritesNothing) {
  save(*open(), 0);
  create_hard_link(file_of(0), folder() / "link");
  save(*open(), 0);
  EXPECT_EQ(hard_link_count(file_of(0)), 2U);
}

TEST_F(DiskCacheTest, TheLeastRecentlyUsedGoFirstAcrossRestarts) {
  for (int page = 0; page < 4; ++page) save(*open(), page);
  open()->touch(std::vector(1, key(0)));
  save(*open(), 1);
  save(*open(4 * kEntryBytes), 4);
  EXPECT_EQ(stored(), (Pages{0, 1, 3, 4}));
  open(2 * kEntryBytes);
  EXPECT_EQ(stored(), (Pages{1, 4}));
  save(*open(2 * kEntryBytes), 5, kHistory, {3000});
  EXPECT_EQ(stored(), (Pages{1, 4}));
}

TEST_F(DiskCacheTest, AUseByAnotherProcessCounts) {
  for (int page = 0; page < 3; ++page) save(*open(), page);
  auto first = open(3 * kEntryBytes);
  open()->touch(std::vector(1, key(0)));
  save(*first, 3);
  first.reset();
  EXPECT_EQ(stored(), (Pages{0, 2, 3}));
}

TEST_F(DiskCacheTest, APrefixIsEvictedFromItsEnd) {
  auto cache = open();
  std::vector<Digest> prefix;
  for (int page = 0; page < 30; ++page) {
    save(*cache, page);
    prefix.push_back(key(page));
  }
  cache->touch(prefix);
  cache.reset();
  open(4 * kEntryBytes);
  EXPECT_EQ(stored(), (Pages{0, 1, 2, 3}));
}

TEST_F(DiskCacheTest, APrefixThatOutgrowsTheFolderKeepsItsHead) {
  save_prefix(*open(5 * kEntryBytes), 0, 30, /*with_points=*/true);
  EXPECT_EQ(stored(), (Pages{0, 1, 2, 3, 4}));
}

TEST_F(DiskCacheTest, NoTailIsEverKeptWithoutItsHead) {
  std::minstd_rand random(1);
  for (int round = 0; round < 60; ++round) {
    {
      const auto cache = open((8 + random() % 20) * kEntryBytes);
      const int first = static_cast<int>(random() % 5 * 10);
      const auto keys = save_prefix(*cache, first, 1 + static_cast<int>(random() % 10), true);
      const auto used = std::span(keys).first(1 + random() % keys.size());
      if (random() % 2 == 0) cache->count_hit(used);
      if (random() % 2 == 0) cache->touch(used);
    }
    const Pages pages = stored();
    for (const int page : pages)
      ASSERT_TRUE(page % 10 == 0 || std::ranges::count(pages, page - 1) == 1) << round;
    ASSERT_TRUE(std::ranges::includes(pages, stored(kRestore))) << round;
  }
}

TEST_F(DiskCacheTest, EachHitLetsAnEntryLastAsLongAgain) {
  for (const int hours : {5, 7}) {
    remove_all(folder());
    for (const int page : {0, 1}) save(*open(), page);
    for (int hit = 0; hit < 2; ++hit) open()->count_hit(std::vector(1, key(0)));
    set_age(file_of(0), hours);
    set_age(file_of(1), 2);
    open(kEntryBytes);
    EXPECT_EQ(stored(), Pages{hours < 3 * 2 ? 0 : 1});
  }
}

TEST_F(DiskCacheTest, RestorePointsGoBeforeHistoryOfALikeAge) {
  for (int page = 0; page < 2; ++page) {
    for (const PagePart part : {kHistory, kRestore}) save(*open(), page, part);
  }
  set_age(file_of(0), 10);
  set_age(file_of(0, kRestore), 8);
  set_age(file_of(1), 1);
  set_age(file_of(1, kRestore), 2);
  open(3 * kEntryBytes);
  EXPECT_EQ(stored(), (Pages{0, 1}));
  EXPECT_EQ(stored(kRestore), Pages{1});
  open(2 * kEntryBytes);
  EXPECT_EQ(stored(), Pages{1});
  EXPECT_EQ(stored(kRestore), Pages{1});
}

TEST_F(DiskCacheTest, EntriesFromTheFutureDoNotOutlastNewOnes) {
  save(*open(), 0);
  set_age(file_of(0), -100);
  save(*open(), 1);
  open(kEntryBytes);
  EXPECT_EQ(stored(), Pages{1});
}

TEST_F(DiskCacheTest, OtherFilesAreLeftAlone) {
  save(*open(), 0);
  const std::string digits(64, 'a');
  for (const std::string& name : {std::string("notes.lockstep-history"), digits, digits + ".tmp",
                                  digits + ".lockstep-history.bak"}) {
    write_file(folder() / name, "mine");
    set_age(folder() / name, 100);
  }
  create_directory(file_of(1));
  create_symlink(folder() / digits, file_of(2));
  open(0);
  EXPECT_EQ(stored(), (Pages{1, 2}));
  EXPECT_EQ(files().size(), 6U);
}

TEST_F(DiskCacheTest, MoreThanTheQueueHoldsIsAllWritten) {
  PageBytes page(0, {4 * kMiB});
  const int pages = DiskCache::kQueueBytes / (4 * kMiB) + 4;
  auto cache = open();
  for (int i = 0; i < pages; ++i) cache->save(key(i), kHistory, page.sections());
  // What no longer fits the queue must be on disk by now.
  EXPECT_GE(stored().size(), 4U);
  cache.reset();
  EXPECT_EQ(stored().size(), size_t(pages));
}

TEST_F(DiskCacheTest, AnEntryLargerThanTheQueueHasRoomOnlyOnceThatIsEmpty) {
  const auto bytes = std::make_unique_for_overwrite<std::byte[]>(DiskCache::kQueueBytes);
  const std::array large = {std::span(bytes.get(), DiskCache::kQueueBytes)};
  const auto cache = open();
  EXPECT_TRUE(cache->has_room(large));
  save(*cache, 0);
  while (!cache->has_room(large)) std::this_thread::yield();
  EXPECT_EQ(stored(), Pages{0});
}

TEST_F(DiskCacheTest, AKillDuringAWriteIsAMissAndItsLeftoversGo) {
  const auto die_writing = [&] {
    limit_files(50'000);
    save(*open(), 0, kHistory, {100'000});
  };
  EXPECT_EXIT(die_writing(), ::testing::KilledBySignal(SIGXFSZ), "");
  EXPECT_FALSE(open()->contains(key(0), kHistory));
  // A young one may be another process's write in progress.
  ASSERT_EQ(files().size(), 1U);
  set_age(files()[0], 1);
  open();
  EXPECT_TRUE(files().empty());
}

TEST_F(DiskCacheTest, AFullDiskWarnsOnceAndTheCacheCarriesOn) {
  const auto fill = [&] {
    std::signal(SIGXFSZ, SIG_IGN);
    limit_files(50'000);
    auto cache = open();
    for (int page = 0; page < 3; ++page) save(*cache, page, kHistory, {100'000});
    save(*cache, 3);
    cache.reset();
    std::_Exit(0);
  };
  EXPECT_EXIT(fill(), ::testing::ExitedWithCode(0), "^warning: the disk cache skips[^\n]*\n$");
  EXPECT_EQ(files(), std::vector{file_of(3)});
  EXPECT_TRUE(load(*open(), 3));
}

TEST_F(DiskCacheTest, TheFolderMayBeRemovedWhileInUse) {
  auto cache = open();
  remove_all(folder());
  EXPECT_FALSE(load(*cache, 0));
  save(*cache, 0);
  cache.reset();
  EXPECT_EQ(stored(), Pages{0});
}

TEST_F(DiskCacheTest, TwoCachesShareAFolderAndItsBound) {
  constexpr uint64_t kBound = 32 * kEntryBytes;
  const auto work = [&](int seed) {
    std::minstd_rand random(seed);
    const auto cache = open(kBound);
    for (int i = 0; i < 400; ++i) {
      const int page = static_cast<int>(random() % 100);
      if (!load(*cache, page)) save(*cache, page);
    }
  };
  std::thread other(work, 1);
  work(2);
  other.join();
  EXPECT_LE(total_bytes(), kBound + 2 * (kBound / 16));
  EXPECT_EQ(stored().size(), files().size());
  const auto cache = open();
  EXPECT_GE(stored().size(), 16U);
  for (const int page : stored()) EXPECT_TRUE(load(*cache, page));
}

TEST_F(DiskCacheTest, AFolderThatCannotBeUsedIsRefused) {
  write_file(folder().parent_path(), "a file");
  const std::string error = error_of([&] { open(); });
  EXPECT_CONTAINS(error, "cannot keep the disk cache in " + folder().string());
  EXPECT_CONTAINS(error, "a file has that name");
}

}  // namespace
}  // namespace lockstep::testing
