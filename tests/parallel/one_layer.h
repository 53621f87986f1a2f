#pragma once

// A model of one layer, stepped by hand: a test names each row's position and pages.

#include <numeric>

#include "parallel/cluster.h"

namespace lockstep::testing {

inline Config one_layer_config(int ratio) {
  Config config = grouped_config(8);
  config.layers = 1;
  config.compress_ratios = {ratio};
  config.hash_layers = 0;
  config.heads = 16;
  config.index_heads = 16;
  config.experts = 3;
  config.expert_width = 32;
  return config;
}

// One rank, with its own weights, caches and buffers.
class OneLayer {
 public:
  static constexpr int kRows = 64;

  struct Setting {
    Precision precision = Precision::kInt8;
    int sequences = 1;
    int longest = kRows;  // of a sequence that has all its own pages
    int context = 0;      // of any sequence, if that is more
    bool by_rows = false;
    RankGroup* group = nullptr;
    int rehearsed_threads = 1;
  };

  OneLayer(const Checkpoint& checkpoint, const Setting& setting)
      : pool(setting.rehearsed_threads, ThreadPool::Mode::kRehearse),
        setting_(setting),
        context_{kernels_for(Isa::kAuto), pool, setting.group},
        weights_(checkpoint, setting.precision, false, arena_,
                 setting.group != nullptr ? setting.group->place() : Place{}),
        capacity_(capacity()),
        page_ids_(size_t{1} * setting.sequences * setting.longest),
        backend_(weights_.cpu,
                 {weights_.model->cache_spec.page_bytes, pool_pages(setting.longest), arena_},
                 context_, capacity_, arena_),
        plan_({kRows, setting.sequences, pool_pages(std::max(setting.longest, setting.context)),
               weights_.cpu.config.window},
              nullptr, arena_),
        model_(weights_.model->make_model({backend_, capacity_, plan_.shape, false, arena_})) {
    weights_.cpu.load(weights_.cpu.experts.count(), context_);
    std::iota(page_ids_.begin(), page_ids_.end(), 0);
  }

  // On the sequence's own pages.
  Chunk chunk(int sequence, int position, std::span<const int32_t> tokens) const {
    Chunk made = {tokens, position, {}};
    for (const PoolId id : kPoolIds) {
      const size_t pages = pool_pages(setting_.longest)[id] / setting_.sequences;
      made.tables[id].pages = std::span(page_ids_).subspan(sequence * pages, pages);
    }
    return made;
  }

  // The same, at a position that the sequence has not reached: `history` stands for all of its
  // pages, and its own for those that it still needs of the other pools.
  Chunk far_chunk(int sequence, int position, std::span<const int32_t> tokens,
                  std::span<const int32_t> history) const {
    Chunk made = chunk(sequence, position, tokens);
    for (const PoolId id : kPoolIds) {
      const PoolSpec& spec = weights_.model->cache_spec.pools[id];
      made.tables[id].first = spec.first_needed(position) / spec.page_tokens;
    }
    made.tables[kHistoryPool].pages = history;
    return made;
  }

  // Also checks that no buffer is read before it is written, or written past the step's rows.
  void step(std::span<const Chunk> chunks, const Observer& observer = {}) {
    for (const Scratch::Allocation& buffer : backend_.scratch().buffers())
      std::fill_n(buffer.data, buffer.rows * buffer.row_bytes, kPoison);
    plan_.build(chunks);
    model_->set_observer(observer);
    model_->forward(plan_);
    for (int number = 0; const Scratch::Allocation& buffer : backend_.scratch().buffers()) {
      const int active = std::min(buffer.rows, plan_.rows * buffer.rows_per_token);
      const std::vector<std::byte> poison((buffer.rows - active) * buffer.row_bytes, kPoison);
      EXPECT_TRUE(std::equal(poison.begin(), poison.end(), buffer.data + active * buffer.row_bytes))
          << "buffer " << number << " after " << plan_.rows << " rows";
      ++number;
    }
  }

  WorkCounters counters() const { return backend_.counters(); }

  ThreadPool pool;

 private:
  // All ones is not a number, so reading it spoils the result.
  static constexpr std::byte kPoison{0xFF};

  Capacity capacity() const {
    Capacity made = {.rows = kRows,
                     .threads = pool.threads(),
                     .least_owned_rows = setting_.by_rows ? 0 : kRows + 1};
    weights_.model->bound_reach(std::max(setting_.longest, setting_.context), made);
    return made;
  }

  PerPool<int> pool_pages(int positions) const {
    PerPool<int> pages{};
    for (const PoolId id : kPoolIds)
      pages[id] = setting_.sequences *
                  ceil_div(positions, weights_.model->cache_spec.pools[id].page_tokens);
    return pages;
  }

  const Setting setting_;
  Arena arena_;
  const CpuContext context_;
  Weights weights_;
  const Capacity capacity_;
  std::vector<int32_t> page_ids_;
  CpuBackend backend_;
  StepPlan plan_;
  std::unique_ptr<Model> model_;
};

}  // namespace lockstep::testing
