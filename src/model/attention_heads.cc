#include "model/attention_heads.h"

#include <algorithm>

#include "model/indexer.h"

namespace lockstep {
namespace {

constexpr int kMostTaskHeads = 64;

int most_visible_rows(const Config& config, const Capacity& capacity) {
  const int entries =
      std::max({config.index_topk, capacity.positions / kLongRatio, config.dspark.block_size});
  return config.window + entries;
}

// All of one row's, and enough rows' for every thread to have some.
int tile_capacity(const Config& config, const Capacity& capacity) {
  return std::max(ceil_div(most_visible_rows(config, capacity), kAttentionTile), capacity.threads);
}

// As many heads as possible share the decoding of a cached row, while every thread gets work.
int heads_per_task(int heads, int rows, int threads) {
  const int pieces = rows >= 4 * threads || rows % threads == 0 ? 1 : threads;
  return std::min(kMostTaskHeads, round_up(ceil_div(heads, pieces), kLanes));
}

}  // namespace

Range own_heads(const Pass& pass) {
  return pass.by_rows() ? Range{0, pass.config.heads} : pass.own(pass.sharding.heads);
}

// The cached rows that each of a pass's rows sees in one layer: the window, then the entries.
class AttentionHeads::View {
 public:
  View(const Pass& of_pass, const LayerWeights& of_layer, Rows<int32_t> chosen)
      : pass(of_pass), layer(of_layer), chosen_(chosen) {}

  int count(int row) const {
    if (layer.ratio == 0) return in_window(row);
    const int entries = entries_at(pass.plan.positions[row], layer.ratio);
    return in_window(row) + (indexed() ? std::min(entries, pass.config.index_topk) : entries);
  }

  const std::byte* at(int row, int index) const {
    const StepPlan& plan = pass.plan;
    const CacheLayout::Layer& fields = pass.cache.layout().layers[layer.number];
    const int chunk = plan.chunk_of_row[row];
    if (index < in_window(row)) {
      const int position = plan.window_firsts[row] + index;
      return pass.cache.row(fields.window, plan.token_slot(kWindowPages, chunk, position));
    }
    index -= in_window(row);
    const int entry = indexed() ? chosen_[row][index] : index;
    return pass.cache.row(fields.entries, plan.entry_slot(layer.ratio, chunk, entry));
  }

  const Pass& pass;
  const LayerWeights& layer;

 private:
  bool indexed() const { return layer.ratio == kShortRatio; }
  int in_window(int row) const {
    return Range{pass.plan.window_firsts[row], pass.plan.window_lasts[row] + 1}.size();
  }

  Rows<int32_t> chosen_;
};

AttentionHeads::AttentionHeads(const Config& config, Scratch& scratch)
    : values_(scratch.activations(config.heads / config.output_groups * config.head_dim,
                                  config.output_groups)),
      visible_(scratch.per_thread<const std::byte*>(most_visible_rows(config, scratch.capacity()))),
      kernel_scratch_(scratch.per_thread<float>(
          attention_scratch_floats(std::min(config.heads, kMostTaskHeads), config.head_dim))),
      tile_capacity_(tile_capacity(config, scratch.capacity())),
      parts_(scratch.arena().take<float>(attention_part_floats(config.head_dim) * config.heads *
                                         tile_capacity_)) {}

void AttentionHeads::finish_query(const Pass& pass, const LayerWeights& layer, int row,
                                  int head) const {
  const int dims = pass.config.head_dim;
  float* query = values_.values[row] + head * dims;
  pass.normalize(query, nullptr, dims, query);
  pass.kernels.rotate(query + dims - kRotaryDims, pass.rotation(layer.ratio, row), 1);
}

void AttentionHeads::run(const Pass& pass, const LayerWeights& layer, Rows<int32_t> chosen) const {
  const Config& config = pass.config;
  const View view(pass, layer, chosen);
  const Range heads = own_heads(pass);
  uint64_t visible = 0;
  uint64_t longest = 0;
  for (int row = pass.own_rows().begin; row < pass.own_rows().end; ++row) {
    visible += view.count(row);
    longest = std::max<uint64_t>(longest, view.count(row));
  }
  pass.machine.pool.add_work(visible * row_bytes(pass.cache.layout().row_format, config.head_dim),
                             2 * visible * heads.size() * config.head_dim);
  // Whether 16 heads of the longest row are within a thread's share.
  if (longest * pass.machine.pool.threads() <= visible * ceil_div(heads.size(), kLanes)) {
    run_whole(view);
  } else {
    run_by_tiles(view);
  }
  if (config.head_dim % kBlockCols == 0) return;
  // A block spans two heads, which different threads may have had.
  const int group_heads = config.heads / config.output_groups;
  pass.for_own_rows([&](int row) {
    for (int head = heads.begin; head < heads.end; head += group_heads)
      values_.quantize(pass.kernels, row, head / group_heads);
  });
}

AttentionJob AttentionHeads::job(const View& view, int row, Range heads, Range visible,
                                 int thread) const {
  const int dims = view.pass.config.head_dim;
  for (int i = 0; i < visible.size(); ++i) visible_[thread][i] = view.at(row, visible.begin + i);
  return {.heads = values_.values[row] + heads.begin * dims,
          .sinks = view.layer.attention.sinks + heads.begin,
          .head_count = heads.size(),
          .dims = dims,
          .format = view.pass.cache.layout().row_format,
          .rows = visible_[thread],
          .row_count = visible.size(),
          .scratch = kernel_scratch_[thread]};
}

void AttentionHeads::finish_output(const View& view, int row, int head) const {
  const Pass& pass = view.pass;
  const int dims = pass.config.head_dim;
  // The values carried their own rotation; this makes it relative to the query.
  pass.kernels.rotate(values_.values[row] + (head + 1) * dims - kRotaryDims,
                      pass.rotation(view.layer.ratio, row), -1);
  if (dims % kBlockCols == 0) values_.quantize_cols(pass.kernels, row, head * dims, dims);
}

void AttentionHeads::run_whole(const View& view) const {
  const Pass& pass = view.pass;
  const Range rows = pass.own_rows();
  const Range heads = own_heads(pass);
  const int step = heads_per_task(heads.size(), rows.size(), pass.machine.pool.threads());
  const int pieces = ceil_div(heads.size(), step);
  pass.machine.pool.run(rows.size() * pieces, [&](int task, int thread) {
    const int row = rows.begin + task / pieces;
    const int first = heads.begin + task % pieces * step;
    const Range some = Range{first, first + step} & heads;
    pass.kernels.attend(job(view, row, some, {0, view.count(row)}, thread));
    for (int head = some.begin; head < some.end; ++head) finish_output(view, row, head);
  });
}

void AttentionHeads::run_by_tiles(const View& view) const {
  const Pass& pass = view.pass;
  const int dims = pass.config.head_dim;
  const Range own = pass.own_rows();
  const Range heads = own_heads(pass);
  const int pieces = ceil_div(heads.size(), kLanes);
  const auto tiles_of = [&](int row) { return ceil_div(view.count(row), kAttentionTile); };
  int tiles = 1;
  for (int row = own.begin; row < own.end; ++row) tiles = std::max(tiles, tiles_of(row));
  const size_t tile_floats = attention_part_floats(dims) * heads.size();

  const int wave = tile_capacity_ / tiles;
  for (int first = own.begin; first < own.end; first += wave) {
    const int rows = std::min(wave, own.end - first);
    const auto part = [&](int row, int tile, int head) {
      return parts_ + ((row - first) * tiles + tile) * tile_floats +
             (head - heads.begin) * attention_part_floats(dims);
    };
    pass.machine.pool.run(rows * tiles * pieces, [&](int task, int thread) {
      const int row = first + task / pieces / tiles;
      const int tile = task / pieces % tiles;
      if (tile >= tiles_of(row)) return;
      const int head = heads.begin + task % pieces * kLanes;
      const Range visible =
          Range{tile * kAttentionTile, (tile + 1) * kAttentionTile} & Range{0, view.count(row)};
      pass.kernels.attend_tile(job(view, row, Range{head, head + kLanes} & heads, visible, thread),
                               part(row, tile, head));
    });
    pass.machine.pool.run(rows * heads.size(), [&](int task, int /*thread*/) {
      const int row = first + task / heads.size();
      const int head = heads.begin + task % heads.size();
      pass.kernels.merge_tiles(part(row, 0, head), tile_floats, tiles_of(row),
                               view.layer.attention.sinks[head], dims,
                               values_.values[row] + head * dims);
      finish_output(view, row, head);
    });
  }
}

}  // namespace lockstep
