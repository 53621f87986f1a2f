#pragma once

#include <span>
#include <vector>

#include "base/arena.h"
#include "cache/pages.h"
#include "checkpoint/config.h"
#include "kernels/kernels.h"

namespace lockstep {

// Where each layer's rows lie within a page. A drafter's part comes last, so that a page without it
// is a prefix of a page with it.
struct CacheLayout {
  CacheLayout(const Config& config, Precision precision);

  // The rows of one layer in one kind of page.
  struct Field {
    PageKind kind = kWindowPages;
    size_t offset = 0;
    size_t row_bytes = 0;
    int rows = 1;  // in a page
  };
  struct Layer {
    Field window;
    Field entries;
    Field index_keys;  // a row is a block of 16 keys
    Field state;       // a row is a token's values, then its logits
    Field index_state;
  };

  RowFormat row_format;
  WeightFormat key_format;
  std::vector<Layer> layers;
  Field trunk_streams;  // the last layer's output, from which an MTP block starts
  PerKind<size_t> page_bytes{};
  PerKind<size_t> trunk_page_bytes{};

 private:
  Field add(PageKind kind, size_t bytes, int rows);
};

// The memory behind the page pools.
class KvCache {
 public:
  KvCache(CacheLayout layout, const PerKind<int>& pages, Arena& arena);

  const CacheLayout& layout() const { return layout_; }

  std::span<std::byte> page(PageKind kind, int32_t page) const {
    return {memory_[kind] + page * layout_.page_bytes[kind], layout_.page_bytes[kind]};
  }
  std::byte* row(const CacheLayout::Field& field, int32_t slot) const {
    return page(field.kind, slot / field.rows).data() + field.offset +
           slot % field.rows * field.row_bytes;
  }
  float* floats(const CacheLayout::Field& field, int32_t slot) const {
    return reinterpret_cast<float*>(row(field, slot));
  }

 private:
  CacheLayout layout_;
  PerKind<std::byte*> memory_{};
};

}  // namespace lockstep
