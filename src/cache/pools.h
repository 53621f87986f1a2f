#pragma once

// The pools of cache pages, as a model lists them. A page holds a fixed run of positions for every
// layer; what its bytes mean is the model's business.

#include <algorithm>
#include <array>
#include <climits>

namespace lockstep {

// Of the window and the history. Prefixes are shared and restored at multiples of it.
inline constexpr int kPageTokens = 128;

// Every model has a window and a history. The pools after them hold its compressors' states.
using PoolId = int;
inline constexpr PoolId kWindowPool = 0;
inline constexpr PoolId kHistoryPool = 1;
inline constexpr std::array<PoolId, 4> kPoolIds = {0, 1, 2, 3};

template <typename T>
using PerPool = std::array<T, kPoolIds.size()>;

// Both `page_tokens` and `align` divide kPageTokens. A pool that a model does not list has no page.
struct PoolSpec {
  int page_tokens = kPageTokens;
  int align = 1;
  int lookback = 0;
  bool listed = false;

  // The first position that a sequence still needs once it has computed `computed` tokens.
  // Everything is stored by position and never overwritten by a later one, so undoing rejected
  // drafts is only a matter of lowering that count.
  int first_needed(int computed) const { return std::max(0, computed / align * align - lookback); }
};

using PoolSpecs = PerPool<PoolSpec>;

constexpr PoolSpec window_pool(int window) { return {kPageTokens, 1, window, true}; }
constexpr PoolSpec history_pool() { return {kPageTokens, 1, INT_MAX, true}; }
// For a compressor that pools groups of `ratio` tokens, and reads `lookback` tokens before each.
constexpr PoolSpec state_pool(int ratio, int lookback = 0) {
  return {ratio, ratio, lookback, true};
}

}  // namespace lockstep
