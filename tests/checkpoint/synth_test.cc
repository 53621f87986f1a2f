#include "diagnostics/synth/synth.h"

#include <cmath>
#include <set>

#include "checkpoint/fixtures.h"
#include "diagnostics/synth/synth_folder.h"
#include "diagnostics/synth/synth_tokenizer.h"
#include "engram/hash.h"
#include "engram/token_map.h"
#include "text/tokenizer/tokenizer.h"

namespace lockstep::testing {
namespace {

std::map<std::string, std::string> folder_contents(const fs::path& folder) {
  std::map<std::string, std::string> files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    files[entry.path().filename()] = read_file(entry);
  }
  return files;
}

double e4m3_size(uint8_t code) {
  const int exponent = (code >> 3) & 15;
  if ((code & 0x7F) == 0x7F) return NAN;
  return exponent == 0 ? std::ldexp(code & 7, -9) : std::ldexp(8 + (code & 7), exponent - 10);
}

// The size of an output of an FP8 or FP4 matrix, for inputs of size 1.
double gain_of(const SafetensorsCheckpoint& checkpoint, const Tensor& weight) {
  const StoredMatrix matrix = checkpoint.matrix(weight.name);
  const Tensor& scale = checkpoint.tensor(matrix.scales.value().values.name);
  constexpr double kFp4[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  const std::string codes = bytes_of(weight);
  std::vector<float> scales;
  if (scale.type == DType::kF32) {
    scales = scale.read_floats();
  } else {
    for (const uint8_t byte : bytes_of(scale)) scales.push_back(std::ldexp(1.0F, byte - 127));
  }
  const auto [tile_rows, tile_cols] = matrix.scales.value().tile;
  double sum = 0;
  for (int i = 0; i < matrix.rows * matrix.cols; ++i) {
    const int tile = i / matrix.cols / tile_rows * scale.shape[1] + i % matrix.cols / tile_cols;
    const double value = weight.type == DType::kI8
                             ? kFp4[(codes[i / 2] >> (i % 2 * 4)) & 7] * scales[i / 32]
                             : e4m3_size(codes[i]) * scales[tile];
    sum += value * value;
  }
  return std::sqrt(sum / matrix.rows);
}

TEST(Synth, WritesAnyValidConfig) {
  Config ragged = synth_preset("tiny");
  ragged.vocab_size = 301;
  ragged.bos_token = 300;
  ragged.eos_token = 0;
  ragged.hidden_size = 160;
  ragged.heads = 3;
  ragged.output_groups = 3;
  ragged.head_dim = 192;
  ragged.q_rank = 96;
  ragged.experts = 5;
  ragged.expert_width = 288;
  ragged.norm_eps = 1e-20F;
  ragged.yarn = {};
  ragged.drafter = DrafterKind::kNone;
  ragged.drafter_blocks = 0;
  for (const Config& config :
       {synth_preset("tiny"), tiny_with_dspark(1), tiny_with_dspark(3), ragged}) {
    for (const bool fp8 : {false, true}) {
      const TinyFolder folder(config, {.fp8_experts = fp8});
      const SafetensorsCheckpoint checkpoint(folder.path());
      EXPECT_EQ(checkpoint.config(), config);
      const StoredMatrix expert = checkpoint.matrix("layers.3.ffn.experts.4.w2");
      EXPECT_EQ(expert.format, fp8 ? WeightFormat::kFp8 : WeightFormat::kFp4);
      EXPECT_EQ(expert.scales.value().format, fp8 ? ScaleFormat::kF32 : ScaleFormat::kE8m0);
    }
  }
  const TinyFolder folder(ragged);
  EXPECT_EQ(SafetensorsCheckpoint(folder.path()).tensor("layers.0.attn.wq_b.scale").shape,
            (std::vector<int64_t>{5, 1}));
}

TEST(Synth, WritesAnyValidV41ConfigAndDerivesItsEngram) {
  Config ragged = synth_preset("tiny-v41");
  ragged.vocab_size = 301;
  ragged.hidden_size = 160;
  ragged.dspark.noise_token = 9;
  ragged.sharing = {.source_layers = {1, 2, 3}, .indexer_layers = {1, 2, 3}};
  ragged.engram = {{0, 6}, {}, /*max_ngram_size=*/3, /*heads=*/1, 96, /*vocab_size=*/10, 0, 2};
  ragged.drafter_blocks = 1;
  const TinyFolder folder(ragged, {.fp8_experts = true});
  const SafetensorsCheckpoint checkpoint(folder.path());
  const Config& config = checkpoint.config();
  EXPECT_EQ(config, with_synthetic_engram(ragged));
  EXPECT_EQ(config.engram.table_rows, (std::vector{11 + 13, 17 + 19}));
  const Tokenizer tokenizer(checkpoint.read_texts().tokenizer);
  EXPECT_EQ(tokenizer.token_names().back(), "<｜System｜>");
  EXPECT_LT(config.engram.compressed_vocab_size, 301 - 26);  // at least the capitals fold
  EXPECT_NO_THROW(EngramHash(config.engram, engram_token_map(tokenizer.token_names()), {}));

  ragged.engram.heads = 0;
  EXPECT_CONTAINS(error_of([&] { with_synthetic_engram(ragged); }), "engram_n_heads is 0");
}

TEST(Synth, EngramRowsAndTheirProjectionHaveSizeOne) {
  const TinyFolder tiny(synth_preset("tiny-v41"), {.written_experts = 0});
  const SafetensorsCheckpoint checkpoint(tiny.path());
  EXPECT_NEAR(gain_of(checkpoint, checkpoint.tensor("layers.1.engram.embed.weight")), 8, 0.4);
  EXPECT_NEAR(gain_of(checkpoint, checkpoint.tensor("layers.1.engram.wkv.weight")), 1, 0.1);
}

TEST(Synth, TheV41SliceHasATableOf2Gb) {
  const EngramConfig engram = synth_preset("slice-v41").engram;
  ASSERT_EQ(engram.table_rows.size(), 1U);
  EXPECT_NEAR(engram.table_rows[0] * (256.0 + 8), 2.05e9, 0.05e9);
}

TEST(Synth, BytesDependOnTheSeedAndNotOnThreads) {
  const Config config = synth_preset("tiny");
  const TinyFolder one(config, {.seed = 7});
  const TinyFolder three(config, {.seed = 7, .threads = 3});
  EXPECT_TRUE(folder_contents(one.path()) == folder_contents(three.path()));

  const TinyFolder other(config, {.seed = 8});
  std::set<std::string> seen;
  for (const TinyFolder* folder : {&one, &other}) {
    for (const auto& [name, tensor] : read_shards(folder->path())) {
      if (tensor.bytes < 256) continue;
      EXPECT_TRUE(seen.insert(bytes_of(tensor)).second) << name << " repeats another tensor";
    }
  }
}

TEST(Synth, QuantisedMatricesAreFiniteAndHaveTheirGain) {
  for (const bool fp8 : {false, true}) {
    const TinyFolder tiny(synth_preset("tiny"), {.fp8_experts = fp8});
    const SafetensorsCheckpoint checkpoint(tiny.path());
    double squares = 0;
    int count = 0;
    for (const auto& [name, tensor] : checkpoint.tensors()) {
      if (tensor.type != DType::kE4m3 && tensor.type != DType::kI8) continue;
      const double gain = gain_of(checkpoint, tensor);
      EXPECT_TRUE(gain > 0.03 && gain < 8) << name << " " << gain;
      if (!name.ends_with("w1.weight")) continue;
      squares += gain * gain;
      ++count;
    }
    EXPECT_NEAR(std::sqrt(squares / count), 4, 0.4);
  }
}

TEST(Synth, Fp4ScalesSpanTwoOctaves) {
  const TinyFolder tiny;
  const std::string scales =
      bytes_of(SafetensorsCheckpoint(tiny.path()).tensor("layers.0.ffn.experts.0.w1.scale"));
  EXPECT_EQ(std::ranges::max(scales) - std::ranges::min(scales), 2);
}

TEST(Synth, HashRoutesAreDistinctAndEven) {
  const TinyFolder tiny;
  const std::vector<int32_t> routes = SafetensorsCheckpoint(tiny.path()).read_hash_routes(0);
  for (auto row = routes.begin(); row != routes.end(); row += 4) {
    EXPECT_EQ(std::set<int32_t>(row, row + 4).size(), 4U);
  }
  // 128 on average, with a deviation of 10.
  for (int expert = 0; expert < 16; ++expert)
    EXPECT_NEAR(std::ranges::count(routes, expert), 128, 40);
}

TEST(Synth, UnwrittenExpertsAreZeroAndTheRestIsUnchanged) {
  uint64_t reported = 0;
  uint64_t total = 0;
  const auto progress = [&](uint64_t done, uint64_t all) {
    EXPECT_GT(done, std::exchange(reported, done));
    total = all;
  };
  const TinyFolder holed(synth_preset("tiny"),
                         {.written_experts = 1, .threads = 2, .progress = progress});
  const TinyFolder whole;
  const TensorMap all = read_shards(whole.path());
  uint64_t written = 0;
  for (const auto& [name, tensor] : read_shards(holed.path())) {
    const bool hole = name.find(".experts.") != std::string::npos &&
                      name.find(".experts.0.") == std::string::npos;
    EXPECT_TRUE(bytes_of(tensor) ==
                (hole ? std::string(tensor.bytes, '\0') : bytes_of(all.at(name))))
        << name;
    written += hole ? 0 : tensor.bytes;
  }
  EXPECT_EQ(reported, written);
  EXPECT_EQ(total, written);
}

TEST(Synth, ReplacesOnlyItsOwnOutput) {
  const TinyFolder tiny(tiny_with_dspark(3));
  const auto rewrite = [&] { write_synthetic(synth_preset("tiny"), tiny.path(), {}); };
  rewrite();
  const auto clean = folder_contents(TinyFolder().path());
  EXPECT_TRUE(folder_contents(tiny.path()) == clean);

  write_file(tiny.path() / "notes.txt", "mine");
  EXPECT_CONTAINS(error_of(rewrite), "holds notes.txt, which synth did not write");
  fs::remove(tiny.path() / "notes.txt");
  EXPECT_TRUE(folder_contents(tiny.path()) == clean);

  // A real checkpoint has the same file names.
  tiny.patch_config(R"({"lockstep_synth": null})");
  EXPECT_CONTAINS(error_of(rewrite), "which synth did not write");
  EXPECT_EQ(tiny.error(), "no error");
}

TEST(Synth, AnInterruptedRunDoesNotLoadAndCanBeRepeated) {
  const TinyFolder tiny;
  const SynthOptions stopping = {.threads = 2,
                                 .progress = [](uint64_t, uint64_t) { throw Error("stop"); }};
  EXPECT_EQ(error_of([&] { write_synthetic(synth_preset("tiny"), tiny.path(), stopping); }),
            "stop");
  EXPECT_CONTAINS(tiny.error(), "config.json is missing");
  write_synthetic(synth_preset("tiny"), tiny.path(), {});
  EXPECT_EQ(tiny.error(), "no error");
}

TEST(Synth, RefusesBeforeItRemovesAnything) {
  const TinyFolder tiny;
  EXPECT_CONTAINS(error_of([&] { begin_synthetic_folder(tiny.path(), uint64_t{1} << 62, "{}"); }),
                  "GB free");
  Config config = synth_preset("tiny");
  config.vocab_size = 100;
  EXPECT_CONTAINS(error_of([&] { write_synthetic(config, tiny.path(), {}); }), "vocab_size of 100");
  config.output_groups = 0;
  EXPECT_CONTAINS(error_of([&] { write_synthetic(config, tiny.path(), {}); }), "o_groups is 0");
  EXPECT_CONTAINS(
      error_of([&] { write_synthetic(synth_preset("tiny"), tiny.shard_of_layer_0(), {}); }),
      "cannot write into");
  EXPECT_EQ(tiny.error(), "no error");
  EXPECT_CONTAINS(error_of([] { synth_preset("huge"); }), "Choose tiny, slice or flash");
}

TEST(Synth, TheTokenizerFillsTheVocabulary) {
  Config config = synth_preset("tiny");
  config.eos_token = 273;
  for (const int size : {274, 512, 16384}) {
    config.vocab_size = size;
    const Json tokenizer = Json::parse(synthetic_tokenizer_json(config));
    const Json& vocabulary = tokenizer["model"]["vocab"];
    const std::set<int> ids(vocabulary.begin(), vocabulary.end());
    EXPECT_EQ(std::ssize(ids), size);
    EXPECT_EQ(*ids.rbegin(), size - 1);
    EXPECT_EQ(vocabulary["<｜end▁of▁sentence｜>"], 273);
    EXPECT_EQ(tokenizer["added_tokens"].size(), 18U);
    for (const Json& added : tokenizer["added_tokens"]) {
      EXPECT_EQ(vocabulary.at(added["content"].get<std::string>()), added["id"]);
    }
    for (const Json& merge : tokenizer["model"]["merges"]) {
      const std::string text = merge;
      const std::string left = text.substr(0, text.find(' '));
      const std::string right = text.substr(text.find(' ') + 1);
      ASSERT_TRUE(vocabulary.contains(left) && vocabulary.contains(right) &&
                  vocabulary.contains(left + right))
          << text;
    }
  }
}

}  // namespace
}  // namespace lockstep::testing
