#include "engine/synthetic_cache.h"

#include <random>

namespace lockstep {
namespace {

// Rows are cut from it at random places, so that few keys are alike and the indexer's choices
// scatter over the whole history.
std::vector<float> make_noise() {
  std::vector<float> noise(1 << 20);
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  for (float& value : noise) value = normal(random);
  return noise;
}

void fill_page(int32_t page, const KvCache& cache, int dims, const Kernels& kernels) {
  static const std::vector<float> noise = make_noise();
  std::minstd_rand random(page + 1);
  const auto some_row = [&] { return &noise[random() % (noise.size() - dims - kIndexDims)]; };
  const CacheLayout& layout = cache.layout();
  for (const CacheLayout::Layer& layer : layout.layers) {
    const int entries = layer.entries.row_bytes > 0 ? layer.entries.rows : 0;
    for (int slot = page * entries; slot < (page + 1) * entries; ++slot) {
      kernels.encode_row(some_row(), dims, layout.row_format, cache.row(layer.entries, slot));
      if (layer.index_keys.row_bytes == 0) continue;
      kernels.store_index_key(some_row(), layout.key_format,
                              cache.row(layer.index_keys, slot / kLanes), slot % kLanes);
    }
  }
}

}  // namespace

void fill_synthetic_cache(const Step& step, const KvCache& cache, const Config& config,
                          const Kernels& kernels) {
  for (const StepItem& item : step.items) {
    const BlockTableView& table = item.tables[kHistoryPages];
    const int last = (item.first_position + item.rows - 1) / kPageTokens;
    for (int number = item.first_position / kPageTokens; number <= last; ++number)
      fill_page(table.pages[number - table.first], cache, config.head_dim, kernels);
  }
}

}  // namespace lockstep
