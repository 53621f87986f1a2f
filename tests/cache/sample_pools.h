#pragma once

#include "cache/pools.h"

namespace lockstep::testing {

// The pools of a model like V4: a state of short groups that overlap, and one of long groups.
inline constexpr PoolId kShortStatePool = 2;
inline constexpr PoolId kLongStatePool = 3;
inline constexpr int kShortGroup = 4;

constexpr PoolSpecs sample_pools(int window) {
  return {window_pool(window), history_pool(), state_pool(kShortGroup, kShortGroup),
          state_pool(kPageTokens)};
}

constexpr int page_tokens(PoolId id) { return sample_pools(1)[id].page_tokens; }

}  // namespace lockstep::testing
