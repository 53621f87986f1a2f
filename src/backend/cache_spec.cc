#include "backend/cache_spec.h"

#include "base/integers.h"

namespace lockstep {

Field CacheSpec::add(PoolId pool, Field::Format format, int width, int ratio) {
  Field field = {pool, format, width, ratio, pools[pool].page_tokens / ratio, page_bytes[pool]};
  field.stride = field.holds_keys() ? block_bytes(std::get<WeightFormat>(format))
                                    : row_bytes(std::get<RowFormat>(format), width);
  const int runs = field.holds_keys() ? ceil_div(field.page_rows, kLanes) : field.page_rows;
  page_bytes[pool] += round_up(runs * field.stride, kLineBytes);
  return fields.emplace_back(field);
}

}  // namespace lockstep
