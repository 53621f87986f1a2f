#pragma once

#include <algorithm>

#include "base/integers.h"
#include "base/rows.h"
#include "parallel/rank_group.h"

namespace lockstep {

// Which rank has which of `count` things.
struct Split {
  enum Kind { kEveryone, kDivided, kLeader };

  Kind kind = kEveryone;
  int count = 0;
  int unit = 1;

  static Split everyone(int count) { return {kEveryone, count}; }
  static Split leader(int count) { return {kLeader, count}; }
  // In runs of whole units that are as equal as can be; some may be empty.
  static Split divided(int count, int unit = 1) { return {kDivided, count, unit}; }

  Range of(int rank, int ranks) const {
    if (kind != kDivided) return {0, kind == kEveryone || rank == 0 ? count : 0};
    const int64_t units = ceil_div(count, unit);
    const auto bound = [&](int index) {
      return static_cast<int>(std::min<int64_t>(count, ceil_div(units * index, ranks) * unit));
    };
    return {bound(rank), bound(rank + 1)};
  }
  Range of(const Place& place) const { return of(place.rank, place.ranks); }
};

}  // namespace lockstep
