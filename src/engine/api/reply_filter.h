#pragma once

#include <array>
#include <utility>

#include "engine/scheduler/sequence.h"
#include "text/grammar/reply_constraint.h"

namespace lockstep {

// Holds one choice to its conversation's tools and response format.
class ReplyFilter final : public TokenFilter {
 public:
  explicit ReplyFilter(ReplyConstraint constraint) : constraint_(std::move(constraint)) {}

  void accept(int32_t token) override { constraint_.accept(token); }

  int mask_rows(std::span<const int32_t> drafts, RowMasks& masks) override {
    ReplyConstraint ahead = constraint_;
    for (size_t row = 0;; ++row) {
      masks[row] = ahead.mask(storage_[row]);
      if (row == drafts.size() || !ahead.accept(drafts[row])) return static_cast<int>(row);
    }
  }

 private:
  ReplyConstraint constraint_;
  std::array<TokenMask, std::tuple_size_v<RowMasks>> storage_;
};

}  // namespace lockstep
