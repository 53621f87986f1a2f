#include "model/draft/drafter.h"

#include <algorithm>

#include "model/draft/mtp.h"

namespace lockstep {

int drafter_lookahead(const Config& config, int depth) {
  if (config.drafter == DrafterKind::kMtp) return std::max(depth, kMtpGroupTokens);
  return config.drafter == DrafterKind::kDspark ? config.dspark.block_size : 0;
}

}  // namespace lockstep
