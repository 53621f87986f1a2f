#include "engram/rows.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cmath>
#include <deque>
#include <random>
#include <thread>

#include "base/sizes.h"
#include "base/thread_pool.h"
#include "cache/counted_new.h"
#include "engram/row_format.h"
#include "support/files.h"

namespace lockstep::testing {
namespace {

using RowIds = std::vector<EngramRowId>;

constexpr uint64_t kAmple = uint64_t{1} << 40;

float plain_value(int code, int scale) {
  if (code % 128 == 127 || scale == 255) return NAN;
  const int exponent = code / 8 % 16;
  const float mantissa = code % 8 / 8.0F;
  const float size = exponent == 0 ? std::ldexp(mantissa, -6 + scale - 127)
                                   : std::ldexp(1 + mantissa, exponent - 7 + scale - 127);
  return code < 128 ? size : -size;
}

// A row's values, then its scales. Every byte can occur.
std::vector<uint8_t> drawn_row(EngramRowId id, int width) {
  std::minstd_rand random(id.row * 2 + id.table + 1);
  random.discard(2);
  std::vector<uint8_t> bytes(width + width / 32);
  for (uint8_t& byte : bytes) byte = random() >> 8;
  return bytes;
}

StoredMatrix table_in(const File* file, int rows, int width) {
  const uint64_t value_bytes = width;
  const uint64_t scale_bytes = width / 32;
  const StoredRows values = {"embed.weight", file, 668, value_bytes, value_bytes};
  const StoredRows scales = {"embed.scale", file, 668 + rows * value_bytes, scale_bytes,
                             scale_bytes};
  return {values, WeightFormat::kFp8, rows, width,
          StoredScales{scales, ScaleFormat::kE8m0, {1, 32}}};
}

// Two tables, each in a file of its own, as in the real shards.
class Tables {
 public:
  // Only `written` is written, unless it is empty.
  Tables(int rows, int width, RowIds written = {}) : rows_(rows), width_(width) {
    if (written.empty()) written = run(0, rows);
    for (int table = 0; table < 2; ++table) {
      const File& file = writers_.emplace_back(File::create(path(table)));
      file.resize(668 + uint64_t{1} * rows * (width + width / 32));
    }
    write(written);
    for (int table = 0; table < 2; ++table) {
      dates_.push_back(std::filesystem::last_write_time(path(table)));
      stored_.push_back(table_in(&files_.emplace_back(File::open(path(table))), rows, width));
    }
  }

  // So many rows of each table, the tables taking turns.
  static RowIds run(uint32_t first, uint32_t count) {
    RowIds ids;
    for (uint32_t row = first; row < first + count; ++row)
      ids.insert(ids.end(), {{1, row}, {0, row}});
    return ids;
  }

  void write(const RowIds& ids) const {
    for (const EngramRowId id : ids) {
      const std::vector<uint8_t> row = drawn_row(id, width_);
      const std::span<const std::byte> bytes = std::as_bytes(std::span(row));
      const uint64_t at = id.row;
      writers_[id.table].write(668 + at * width_, bytes.first(width_));
      writers_[id.table].write(668 + uint64_t{1} * rows_ * width_ + at * (width_ / 32),
                               bytes.subspan(width_));
    }
  }

  void set_date(int table, int seconds_after_opening) const {
    std::filesystem::last_write_time(path(table),
                                     dates_[table] + std::chrono::seconds(seconds_after_opening));
  }

  // How many of the step's rows of `table` differ from a plain decoding.
  int wrong_rows(const EngramRows& store, const RowIds& ids, int table) const {
    int wrong = 0;
    std::vector<float> got(width_);
    for (int index = 0; index < std::ssize(ids); ++index) {
      if (ids[index].table != table) continue;
      store.decode(index, got.data());
      const std::vector<uint8_t> row = drawn_row(ids[index], width_);
      bool same = true;
      for (int col = 0; col < width_; ++col) {
        const float want = plain_value(row[col], row[width_ + col / 32]);
        same &= std::isnan(want)
                    ? std::isnan(got[col])
                    : std::bit_cast<uint32_t>(want) == std::bit_cast<uint32_t>(got[col]);
      }
      wrong += same ? 0 : 1;
    }
    return wrong;
  }

  void expect_step(EngramRows& store, const RowIds& ids) const {
    store.start(ids);
    for (int table = 0; table < 2; ++table) {
      store.wait(table);
      EXPECT_EQ(wrong_rows(store, ids, table), 0) << "table " << table;
    }
  }

  std::filesystem::path path(int table) const {
    return folder_.path() / ("shard-" + std::to_string(table));
  }
  const File& writer(int table) const { return writers_[table]; }
  const std::vector<StoredMatrix>& stored() const { return stored_; }

 private:
  int rows_;
  int width_;
  TempDir folder_;
  std::deque<File> writers_;
  std::deque<File> files_;
  std::vector<std::filesystem::file_time_type> dates_;
  std::vector<StoredMatrix> stored_;
};

RowIds random_ids(std::mt19937& random, int count, int rows) {
  RowIds ids(count);
  for (EngramRowId& id : ids) {
    id = {static_cast<int>(random() % 2), static_cast<uint32_t>(random() % rows)};
  }
  return ids;
}

int cached_pages(const File& file) {
  const size_t bytes = file.size();
  void* mapping = ::mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  std::vector<unsigned char> pages(bytes / ::getpagesize() + 1);
  EXPECT_EQ(::mincore(mapping, bytes, pages.data()), 0);
  ::munmap(mapping, bytes);
  return std::ranges::count_if(pages, [](unsigned char page) { return page & 1; });
}

EngramTables loaded_within(std::span<const StoredMatrix> stored, uint64_t budget, Arena& arena) {
  EngramTables tables(stored);
  if (budget >= tables.whole_bytes()) tables.keep_in_memory(arena);
  ThreadPool pool(2);
  if (stored[0].values.file != nullptr) tables.load(pool);
  return tables;
}

// Has the tables in memory if the budget holds them, and otherwise spends it on the cache.
class Store : private EngramTables, public EngramRows {
 public:
  Store(std::span<const StoredMatrix> stored, uint64_t budget, int max_step_rows, Arena& arena)
      : EngramTables(loaded_within(stored, budget, arena)),
        EngramRows(static_cast<const EngramTables&>(*this), budget, max_step_rows, arena) {}

  using EngramRows::in_memory;
};

TEST(EngramRows, EveryBudgetGivesThePlainDecoding) {
  for (const int width : {64, 256}) {
    const Tables tables(700, width);
    const uint64_t whole = EngramTables(tables.stored()).whole_bytes();
    for (const uint64_t budget : {uint64_t{0}, uint64_t{700}, whole / 8, whole - 1, whole}) {
      SCOPED_TRACE(budget);
      Arena arena;
      Store store(tables.stored(), budget, 1400, arena);
      EXPECT_EQ(store.in_memory(), budget == whole);
      std::mt19937 random(budget);
      for (const int count : {1, 48, 0, 600, 48, 300, 48}) {
        tables.expect_step(store, random_ids(random, count, 700));
      }
      tables.expect_step(store, Tables::run(0, 700));
      EXPECT_EQ(store.counters().disk_reads == 0, store.in_memory());
    }
  }
}

TEST(EngramRows, ScalesWithinTheRowsAreReadAlikeAndLoadedOnce) {
  const Tables tables(700, 256);
  const TempDir folder;
  const File writer = File::create(folder.path() / "both");
  for (const EngramRowId id : Tables::run(0, 700)) {
    const std::vector<uint8_t> row = drawn_row(id, 256);
    writer.write((700 * id.table + id.row) * row.size(), std::as_bytes(std::span(row)));
  }
  const File file = File::open(folder.path() / "both");
  std::vector<StoredMatrix> stored = tables.stored();
  for (uint64_t table = 0; table < 2; ++table) {
    stored[table].values = {"table", &file, table * 700 * 264, 256, 264};
    stored[table].scales->values = {"table", &file, table * 700 * 264 + 256, 8, 264};
  }
  const uint64_t whole = EngramTables(stored).whole_bytes();
  EXPECT_LE(whole, EngramTables(tables.stored()).whole_bytes());
  for (const uint64_t budget : {uint64_t{0}, whole / 8, whole}) {
    Arena arena;
    Store store(stored, budget, 1400, arena);
    EXPECT_EQ(store.in_memory(), budget == whole);
    tables.expect_step(store, Tables::run(0, 700));
    tables.expect_step(store, Tables::run(650, 50));
  }
}

TEST(EngramRows, ReadsRowsAcrossTablesOfTheRealSize) {
  constexpr int kRows = 384006168;
  std::mt19937 random(2);
  RowIds ids = random_ids(random, 40, kRows);
  // Around 2^31 and 2^32 bytes, and at both ends.
  for (const uint32_t first : {0, (1 << 23) - 4, (1 << 24) - 4, kRows - 5}) {
    std::ranges::copy(Tables::run(first, 5), std::back_inserter(ids));
  }
  const Tables tables(kRows, 256, ids);
  Arena arena;
  Store store(tables.stored(), kMiB, 80, arena);
  tables.expect_step(store, ids);
  tables.expect_step(store, ids);
  EXPECT_EQ(store.counters().hits, 80);
}

TEST(EngramRows, ReadsEachMissingRowOnce) {
  const Tables tables(100, 256);
  Arena arena;
  Store store(tables.stored(), 10000, 8, arena);
  tables.expect_step(store, {{0, 5}, {1, 5}, {0, 5}, {0, 5}});
  // Row 13 lies across two blocks.
  tables.expect_step(store, {{1, 5}, {0, 13}, {1, 5}});
  const EngramCounters counters = store.counters();
  EXPECT_EQ(counters.rows, 7);
  EXPECT_EQ(counters.hits, 2);
  EXPECT_EQ(counters.merged, 2);
  EXPECT_EQ(counters.disk_reads, 3 * 2);
  EXPECT_EQ(counters.disk_bytes, 7 * 4096);
}

TEST(EngramRows, RowsInUseOutlastThoseThatComeOnce) {
  const Tables tables(400, 64);
  Arena arena;
  Store store(tables.stored(), 4000, 16, arena);
  for (uint32_t step = 0; step < 60; ++step) {
    RowIds ids = Tables::run(0, 4);
    std::ranges::copy(Tables::run(4 + 4 * step, 4), std::back_inserter(ids));
    tables.expect_step(store, ids);
  }
  ASSERT_LT(store.cache_rows(), 60);
  EXPECT_EQ(store.counters().hits, 59 * 8);
  tables.expect_step(store, Tables::run(4, 4));
  EXPECT_EQ(store.counters().hits, 59 * 8);
}

TEST(EngramRows, AStepMayBeAbandoned) {
  const Tables tables(500, 64);
  Arena arena;
  Store store(tables.stored(), 60000, 600, arena);
  store.start(Tables::run(0, 300));
  tables.expect_step(store, Tables::run(200, 300));
  EXPECT_EQ(store.counters().hits, 200);
  store.start(Tables::run(0, 300));  // and still being read as the store ends
}

TEST(EngramRows, ThreadsDecodeOneTableWhileTheOtherIsAwaited) {
  const Tables tables(500, 256);
  Arena arena;
  Store store(tables.stored(), 0, 1000, arena);
  const RowIds ids = Tables::run(0, 500);
  store.start(ids);
  store.wait(0);
  const auto check = [&] { EXPECT_EQ(tables.wrong_rows(store, ids, 0), 0); };
  const std::jthread first(check);
  const std::jthread second(check);
  store.wait(1);
  EXPECT_EQ(tables.wrong_rows(store, ids, 1), 0);
}

TEST(EngramRows, ACountingArenaTellsTheSizeWithoutFiles) {
  const Tables tables(700, 256);
  const std::vector<StoredMatrix> shapes(2, table_in(nullptr, 700, 256));
  const auto bytes_with = [](const auto& stored, uint64_t budget, Arena::Mode mode) {
    Arena arena(mode);
    const Store store(stored, budget, 48, arena);
    return arena.bytes();
  };
  const uint64_t staging = bytes_with(shapes, 0, Arena::Mode::kCount);
  for (const uint64_t budget : {uint64_t{0}, uint64_t{601}, uint64_t{99999}, kAmple}) {
    const uint64_t counted = bytes_with(shapes, budget, Arena::Mode::kCount);
    EXPECT_EQ(counted, bytes_with(tables.stored(), budget, Arena::Mode::kAllocate));
    EXPECT_LE(counted, staging + budget);
  }
  EXPECT_GT(bytes_with(shapes, 99999, Arena::Mode::kCount), staging + 99000);

  const std::vector real = {table_in(nullptr, 384006168, 256), table_in(nullptr, 384016682, 256)};
  EXPECT_NEAR(bytes_with(real, kAmple, Arena::Mode::kCount), 768022850.0 * 264, 2000);
  EXPECT_NEAR(bytes_with(real, 100 * kGiB, Arena::Mode::kCount), 100 * kGiB + staging, 1000);
}

TEST(EngramRows, StepsAllocateNothing) {
  const Tables tables(300, 256);
  for (const uint64_t budget : {uint64_t{20000}, kAmple}) {
    Arena arena;
    Store store(tables.stored(), budget, 48, arena);
    std::mt19937 random(3);
    std::array<float, 256> row{};
    for (int step = 0; step < 10; ++step) {
      const RowIds ids = random_ids(random, 48, 300);
      const uint64_t before = allocations_so_far();
      store.start(ids);
      store.wait(0);
      store.wait(1);
      store.decode(47, row.data());
      EXPECT_EQ(allocations_so_far(), before);
    }
  }
}

TEST(EngramRows, LeavesNothingInThePageCache) {
  const Tables tables(2000, 256);
  const File& file = *tables.stored()[0].values.file;
  tables.writer(0).sync();
  ::posix_fadvise(file.descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  // All of them, if the temporary folder is in memory.
  const int before = cached_pages(file);
  Arena arena;
  Store store(tables.stored(), 0, 4000, arena);
  tables.expect_step(store, Tables::run(0, 2000));
  EXPECT_EQ(cached_pages(file), before);
  const Store loaded(tables.stored(), kAmple, 1, arena);
  EXPECT_EQ(cached_pages(file), before);
}

TEST(EngramRows, RefusesATruncatedFileAtTheStart) {
  const Tables tables(100, 64);
  tables.writer(1).resize(668 + 100 * 66 - 1);
  ThreadPool pool(1);
  const std::string error = error_of([&] { EngramTables(tables.stored()).load(pool); });
  EXPECT_CONTAINS(error, tables.path(1).string() + " is truncated");
  EXPECT_CONTAINS(error, "embed.scale ends at byte 7268. Download the file again.");
}

TEST(EngramRows, SurvivesAFileThatShrinks) {
  const Tables tables(300, 256);
  Arena arena;
  Store store(tables.stored(), 150000, 400, arena);
  tables.expect_step(store, Tables::run(0, 10));

  tables.writer(1).resize(668 + 300 * 256 + 100 * 8);
  const RowIds ids = Tables::run(0, 200);
  store.start(ids);
  EXPECT_CONTAINS(error_of([&] { store.wait(1); }),
                  tables.path(1).string() + " shrank while in use. Start again");
  store.wait(0);
  EXPECT_EQ(tables.wrong_rows(store, ids, 0), 0);
  tables.expect_step(store, Tables::run(0, 10));

  tables.write(Tables::run(0, 300));
  for (const int table : {0, 1}) tables.set_date(table, 0);
  tables.expect_step(store, ids);
}

TEST(EngramRows, KeepsNothingFromAFileThatChanged) {
  const Tables tables(300, 256);
  Arena arena;
  Store store(tables.stored(), 100000, 20, arena);
  const RowIds ids = {{0, 1}, {0, 2}};
  tables.writer(0).write(668, std::vector<std::byte>(1024, std::byte{1}));
  tables.set_date(0, 5);
  store.start(ids);
  EXPECT_THROW(store.wait(0), FileChanged);
  store.start(ids);  // whose failure nobody asks for

  tables.expect_step(store, {{1, 1}});
  tables.write(ids);
  tables.set_date(0, 0);
  tables.expect_step(store, ids);
}

TEST(EngramRows, RefusesAStepThatItCannotServe) {
  const Tables tables(100, 64);
  Arena arena;
  Store store(tables.stored(), 0, 4, arena);
  EXPECT_CONTAINS(error_of([&] { store.start(Tables::run(0, 3)); }), "6 Engram rows, but has room");
  EXPECT_CONTAINS(error_of([&] { store.start(Tables::run(99, 2)); }), "table 1 has no row 100");
  EXPECT_CONTAINS(error_of([&] { store.start(RowIds{{2, 0}}); }), "table 2 has no row 0");
  tables.expect_step(store, Tables::run(98, 2));
}

TEST(EngramRows, DecodesATableOfGgmlBlocks) {
  // IQ4_NL with a step of 0.5, whose low nibbles are 0 and whose high ones 15.
  std::vector<std::byte> row(18, std::byte{0xF0});
  row[0] = std::byte{0};
  row[1] = std::byte{0x38};
  StoredMatrix table = {{"embed.weight", nullptr, 0, 18, 18}, WeightFormat::kIq4Nl, 1, 32};
  check_row_format(table);
  std::vector<float> got(32);
  decode_row(table, row.data(), nullptr, got.data());
  std::vector<float> expected(16, -63.5F);
  expected.resize(32, 56.5F);
  EXPECT_EQ(got, expected);

  table.format = WeightFormat::kQ5K;
  EXPECT_CONTAINS(error_of([&] { check_row_format(table); }), "not whole blocks of Q5_K");
}

TEST(EngramRows, RefusesAnotherFormatByName) {
  std::vector stored = {table_in(nullptr, 64, 64)};
  stored[0].scales->tile.rows = 32;
  Arena arena(Arena::Mode::kCount);
  EXPECT_CONTAINS(error_of([&] { const EngramTables refused(stored); }),
                  "embed.weight is not E4M3");
}

}  // namespace
}  // namespace lockstep::testing
