#include "diagnostics/bench/synthetic_cache.h"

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

std::vector<std::byte> random_page(int32_t page, const CacheSpec& spec, const Kernels& kernels) {
  static const std::vector<float> noise = make_noise();
  std::minstd_rand random(page + 1);
  std::vector<std::byte> bytes(spec.page_bytes[kHistoryPool]);
  for (const Field& field : spec.fields) {
    for (int row = 0; field.pool == kHistoryPool && row < field.page_rows; ++row) {
      const float* values = &noise[random() % (noise.size() - field.width)];
      std::byte* place = &bytes[field.offset_of(row)];
      if (field.holds_keys()) {
        kernels.store_index_key(values, std::get<WeightFormat>(field.format), place, row % kLanes);
      } else {
        kernels.encode_row(values, field.width, std::get<RowFormat>(field.format), place);
      }
    }
  }
  return bytes;
}

}  // namespace

void fill_synthetic_cache(const Step& step, const CacheSpec& spec, Backend& backend,
                          const Kernels& kernels) {
  for (const StepItem& item : step.items) {
    const BlockTableView& table = item.tables[kHistoryPool];
    const int last = (item.first_position + item.rows - 1) / kPageTokens;
    for (int number = item.first_position / kPageTokens; number <= last; ++number) {
      const int32_t page = table.pages[number - table.first];
      backend.write_page(kHistoryPool, page, random_page(page, spec, kernels));
    }
  }
}

}  // namespace lockstep
