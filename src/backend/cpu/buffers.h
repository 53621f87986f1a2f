#pragma once

#include <vector>

#include "backend/cpu/scratch.h"

namespace lockstep {

// The memory behind the handles of buffers.
class Buffers {
 public:
  struct Storage {
    CpuActivations rows;
    int parts = 1;
    Scope scope = Scope::kOwner;
    Rows<IndexQuery> index_queries{};  // rounded, in a buffer of an indexer's queries
  };

  Activations add(const Storage& storage, int width) {
    storages_.push_back(storage);
    return {{static_cast<int>(storages_.size()) - 1, width}};
  }
  template <typename T>
  Buffer add(Rows<T> rows, int width) {
    static_assert(sizeof(T) == sizeof(float));
    return add({.rows = {{reinterpret_cast<float*>(rows.data), rows.stride}, {}, width}}, width)
        .floats();
  }

  const Storage& operator[](const Buffer& buffer) const { return storages_[buffer.id]; }

  // A buffer of several parts has a row for each, unless the view names one.
  int parts(const Buffer& buffer) const { return buffer.only_part < 0 ? (*this)[buffer].parts : 1; }
  Rows<float> floats(const Buffer& buffer) const {
    return view((*this)[buffer].rows.values, buffer).from(0, buffer.first_col);
  }
  Rows<int32_t> indices(const Buffer& buffer) const {
    const Rows<float> rows = floats(buffer);
    return {reinterpret_cast<int32_t*>(rows.data), rows.stride};
  }
  // The view must have all the columns.
  CpuActivations activations(const Buffer& buffer) const {
    const CpuActivations& whole = (*this)[buffer].rows;
    return {floats(buffer),
            whole.blocks.data == nullptr ? whole.blocks : view(whole.blocks, buffer),
            whole.k_slice_cols};
  }

 private:
  template <typename T>
  Rows<T> view(Rows<T> rows, const Buffer& buffer) const {
    const int all_parts = (*this)[buffer].parts;
    rows = rows.from(buffer.first_row * all_parts);
    return buffer.only_part < 0 ? rows : Rows<T>{rows[buffer.only_part], rows.stride * all_parts};
  }

  std::vector<Storage> storages_;
};

}  // namespace lockstep
