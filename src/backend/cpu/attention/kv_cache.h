#pragma once

#include <cstdint>
#include <span>

#include "base/arena.h"
#include "cache/pools.h"

namespace lockstep {

// The memory behind the page pools.
class KvCache {
 public:
  KvCache(const PerPool<size_t>& page_bytes, const PerPool<int>& pages, Arena& arena)
      : page_bytes_(page_bytes) {
    for (const PoolId id : kPoolIds)
      memory_[id] = arena.take<std::byte>(pages[id] * page_bytes[id]);
  }

  std::span<std::byte> page(PoolId id, int32_t page) const {
    return {memory_[id] + page * page_bytes_[id], page_bytes_[id]};
  }

 private:
  PerPool<size_t> page_bytes_;
  PerPool<std::byte*> memory_{};
};

}  // namespace lockstep
