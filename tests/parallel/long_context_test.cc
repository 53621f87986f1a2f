// What a step costs in messages and barriers when one of its sequences is very long.

#include "parallel/one_layer.h"

namespace lockstep::testing {
namespace {

constexpr int kOwnPages = 4;
constexpr int kOwnTokens = kOwnPages * kPageTokens;

void fill_first_sequence(OneLayer& layer) {
  const Tokens tokens = random_tokens(kOwnTokens, 1);
  for (int position = 0; position < kOwnTokens; position += OneLayer::kRows)
    layer.step({{layer.chunk(0, position, std::span(tokens).subspan(position, OneLayer::kRows))}});
}

// Nearly all its pages are the same, so that scores tie across the ranks. The row's own is the
// last.
Tokens history_of(int pages) {
  Tokens history(pages, 0);
  history[pages / 3] = history[pages - 2] = 1;
  history[pages * 3 / 5] = 2;
  history.back() = 3;
  return history;
}

struct Choices {
  Tokens keys;
  uint64_t bytes_sent = 0;
};

Choices choose_at_depth(const Checkpoint& checkpoint, int pages, int ranks) {
  std::vector<Choices> choices(ranks);
  run_ranks(ranks, [&](RankGroup& group) {
    OneLayer layer(checkpoint,
                   {.longest = kOwnTokens, .context = pages * kPageTokens, .group = &group});
    fill_first_sequence(layer);
    Choices& own = choices[group.place().rank];
    const uint64_t before = layer.counters().bytes_sent;
    const Tokens history = history_of(pages);
    layer.step({{layer.far_chunk(0, pages * kPageTokens - 20, random_tokens(12, 2), history)}},
               [&](const Observation& seen) {
                 for (int row = 0; seen.operation == "indexer" && row < seen.plan.rows; ++row)
                   own.keys.insert(own.keys.end(), row_of<int32_t>(seen, row),
                                   row_of<int32_t>(seen, row) + checkpoint.config().index_topk);
               });
    own.bytes_sent = layer.counters().bytes_sent - before;
  });
  for (const Choices& each : choices) EXPECT_EQ(each.keys, choices[0].keys);
  return choices[0];
}

TEST(LongContext, RanksTradeOnlyTheirBestKeysAndChooseAsOneDoes) {
  const Synthetic files(one_layer_config(kShortRatio));
  const auto checkpoint = open_checkpoint(files.folder());
  const Choices near_alone = choose_at_depth(*checkpoint, 9, 1);
  const Choices far_alone = choose_at_depth(*checkpoint, 300, 1);
  ASSERT_GT(std::ranges::max(far_alone.keys), 150 * kPageTokens / kShortRatio);
  for (const int ranks : {2, 4}) {
    const Choices near = choose_at_depth(*checkpoint, 9, ranks);
    const Choices far = choose_at_depth(*checkpoint, 300, ranks);
    EXPECT_EQ(near.keys, near_alone.keys);
    EXPECT_EQ(far.keys, far_alone.keys);
    EXPECT_GT(near.bytes_sent, 0);
    EXPECT_EQ(far.bytes_sent, near.bytes_sent);
  }
}

TEST(LongContext, ShortRowsShareAWaveOfAttentionBesideALongOne) {
  constexpr int kPages = 2000;
  constexpr int kSequences = 12;
  const Synthetic files(one_layer_config(kLongRatio));
  const auto checkpoint = open_checkpoint(files.folder());
  const Tokens history = history_of(kPages);
  const Tokens token = {5};
  std::vector<std::vector<float>> outputs;
  size_t barriers = 0;
  for (const int threads : {1, 8}) {
    OneLayer layer(*checkpoint, {.sequences = kSequences,
                                 .longest = kOwnTokens,
                                 .context = kPages * kPageTokens,
                                 .rehearsed_threads = threads});
    fill_first_sequence(layer);
    std::vector<Chunk> chunks = {layer.far_chunk(0, kPages * kPageTokens - 2, token, history)};
    for (int sequence = 1; sequence < kSequences; ++sequence)
      chunks.push_back(layer.chunk(sequence, 0, token));

    Timeline timeline;
    timeline.begin_step("plan");
    layer.pool.record_to(&timeline);
    std::vector<float>& own = outputs.emplace_back();
    layer.step(chunks, [&](const Observation& seen) {
      for (int row = 0; seen.operation == "attention" && row < kSequences; ++row)
        own.insert(own.end(), row_of<float>(seen, row),
                   row_of<float>(seen, row) + seen.row_bytes / sizeof(float));
    });
    barriers = std::ranges::find(timeline.operations(), "attention", &Timeline::Operation::name)
                   ->loops.size();
  }
  // Two for the long row's wave, and two for that of all the others.
  EXPECT_EQ(barriers, 4);
  EXPECT_TRUE(same_bits(outputs[1], outputs[0]));
}

}  // namespace
}  // namespace lockstep::testing
