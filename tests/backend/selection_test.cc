#include "backend/cpu/attention/selection.h"

#include <numeric>

#include "kernels/harness.h"

namespace lockstep::testing {
namespace {

// Few distinct scores make many ties, within blocks and between them.
TEST(SelectByBlocks, MatchesAStableSort) {
  Draws draws(1);
  for (const int k : {1, 3, 20}) {
    for (const int n : {16 * k + 1, 32 * k + 7, 4096}) {
      for (const int distinct : {1, 5, 100000}) {
        FloatRow scores(n);
        for (float& score : scores) score = static_cast<float>(draws.between(1, distinct) - 3);
        if (distinct == 5) scores.back() = 9;
        std::vector<int32_t> expected(n);
        std::iota(expected.begin(), expected.end(), 0);
        std::ranges::stable_sort(expected, std::greater(), [&](int i) { return scores[i]; });
        expected.resize(k);
        std::ranges::sort(expected);

        const int blocks = ceil_div(n, kLanes);
        FloatRow maxima(round_up(blocks, kLanes));
        find_block_maxima(scores.data(), n, {0, blocks}, maxima.data());
        FloatRow work(selection_floats(k));
        std::vector<int32_t> chosen_blocks(k);
        std::vector<int32_t> chosen(k);
        select_by_blocks(kernels_for(Isa::kAuto), scores.data(), maxima.data(), n, k, work.data(),
                         chosen_blocks.data(), chosen.data());
        EXPECT_EQ(chosen, expected) << k << " of " << n << ", " << distinct << " distinct";
      }
    }
  }
}

}  // namespace
}  // namespace lockstep::testing
