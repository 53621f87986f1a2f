#include "model/kv_cache.h"

#include "base/integers.h"

namespace lockstep {

static_assert(kShortRatio == kGroupTokens && kLongRatio == kPageTokens);
static_assert(kRotaryDims == kRotaryCols && kIndexDims == kBlockCols);

CacheLayout::CacheLayout(const Config& config, Precision precision)
    : row_format(precision == Precision::kInt8  ? RowFormat::kFp8Bf16
                 : precision == Precision::kF32 ? RowFormat::kFp8F32
                                                : RowFormat::kF32),
      key_format(precision == Precision::kF32Plain ? WeightFormat::kF32 : WeightFormat::kFp4) {
  const size_t cached_row = row_bytes(row_format, config.head_dim);
  for (const int ratio : config.compress_ratios) {
    Layer& layer = layers.emplace_back();
    layer.window = add(kWindowPages, cached_row, kPageTokens);
    if (ratio > 0) layer.entries = add(kHistoryPages, cached_row, kPageTokens / ratio);
    if (ratio == kLongRatio) {
      layer.state = add(kLongStatePages, sizeof(float) * 2 * config.head_dim, ratio);
    } else if (ratio == kShortRatio) {
      layer.index_keys = add(kHistoryPages, block_bytes(key_format), kPageTokens / ratio / kLanes);
      layer.state = add(kShortStatePages, sizeof(float) * 4 * config.head_dim, ratio);
      layer.index_state = add(kShortStatePages, sizeof(float) * 4 * kIndexDims, ratio);
    }
  }
  trunk_page_bytes = page_bytes;
  for (int block = 0; block < config.drafter_blocks; ++block) {
    layers.emplace_back().window = add(kWindowPages, cached_row, kPageTokens);
  }
  if (config.drafter == DrafterKind::kMtp) {
    trunk_streams =
        add(kShortStatePages, sizeof(float) * kStreams * config.hidden_size, kGroupTokens);
  }
}

CacheLayout::Field CacheLayout::add(PageKind kind, size_t bytes, int rows) {
  const Field field = {kind, page_bytes[kind], bytes, rows};
  page_bytes[kind] += round_up(bytes * rows, kLineBytes);
  return field;
}

KvCache::KvCache(CacheLayout layout, const PerKind<int>& pages, Arena& arena)
    : layout_(std::move(layout)) {
  for (const PageKind kind : kPageKinds) {
    memory_[kind] = arena.take<std::byte>(pages[kind] * layout_.page_bytes[kind]);
  }
}

}  // namespace lockstep
