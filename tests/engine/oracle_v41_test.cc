// V4.1 against the outputs of DeepSeek's reference code, at the levels of its oracle's README.

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "checkpoint/safetensors/shards.h"
#include "engine/oracle.h"

namespace lockstep::testing {
namespace {

std::filesystem::path v41_oracle() { return shared_path("oracle/tiny-v41"); }
TensorMap v41_expected() { return read_safetensors(v41_oracle() / "expected.safetensors"); }

Tokens as_tokens(const Tensor& tensor) {
  const std::vector<int64_t> wide = tensor.read_integers();
  return {wide.begin(), wide.end()};
}

void write_patched_config(const std::filesystem::path& folder, std::string_view patch) {
  Json config = read_json(v41_oracle() / "config.json");
  config["text_config"].merge_patch(parse_json(patch, "the patch"));
  write_file(folder / "config.json", config.dump());
}

TEST(OracleV41, SlowMatchesInF32Plain) {
  SKIP_WITHOUT_SHARED();
  EXPECT_LE(trunk_figures("tiny-v41", Precision::kF32Plain).max(), kExactTolerance);
}

TEST(OracleV41, SlowIsCloseInF32) {
  SKIP_WITHOUT_SHARED();
  Figures figures = trunk_figures("tiny-v41", Precision::kF32);
  EXPECT_LE(figures.median(), 0.035);
  EXPECT_GE(figures.top1(), 97);
}

// Five tokens are too few for one flipped FP4 value to flip others. Wrong roundings give 0.016.
TEST(OracleV41, AShortPromptIsRoundedAsInTheReference) {
  SKIP_WITHOUT_SHARED();
  Oracle oracle("tiny-v41", Precision::kF32);
  Figures figures;
  figures.add(oracle.floats(5, "logits"),
              oracle.model.logits(*oracle.model.core(), oracle.prompt(5)));
  EXPECT_LE(figures.median(), 1e-5);
}

TEST(OracleV41, IsCloseInInt8) {
  SKIP_WITHOUT_SHARED();
  Figures figures = trunk_figures("tiny-v41", Precision::kInt8);
  EXPECT_LE(figures.kl(), 0.008);
  EXPECT_LE(figures.median(), 0.13);
  EXPECT_GE(figures.top1(), 95);
}

TEST(OracleV41, TheThreeRoundingsAreExact) {
  SKIP_WITHOUT_SHARED();
  const TensorMap expected = v41_expected();
  const std::vector<float> input = expected.at("rounding.input").read_floats();
  for (const Isa isa : supported_isas()) {
    const Kernels& kernels = kernels_for(isa);
    std::map<std::string, std::vector<float>> rounded = {
        {"sim8", input}, {"sim4e", input}, {"sim4", input}};
    for (size_t first = 0; first < input.size(); first += kIndexDims) {
      std::vector<std::byte> bytes(block_bytes(WeightFormat::kFp4));
      for (const auto& [name, format] :
           {std::pair{"sim8", RowFormat::kFp8Blocks}, {"sim4e", RowFormat::kFp4Blocks}}) {
        kernels.encode_row(&input[first], kIndexDims, format, bytes.data());
        kernels.decode_row(bytes.data(), kIndexDims, format, &rounded[name][first]);
      }
      kernels.store_index_key(&input[first], WeightFormat::kFp4, bytes.data(), 0);
      for (int dim = 0; dim < kIndexDims; ++dim)
        rounded["sim4"][first + dim] =
            WeightBlock<WeightFormat::kFp4>::decode(bytes.data(), 0, dim);
    }
    for (const auto& [name, values] : rounded)
      EXPECT_EQ(values, expected.at("rounding." + name).read_floats())
          << name << " on " << name_of(isa);
  }
}

// Six for each of nine layers, five indexers, and the candidates.
TEST(OracleV41, EveryLayerMatches) {
  SKIP_WITHOUT_SHARED();
  EXPECT_EQ(check_layers("tiny-v41"), 6 * 9 + 5 + 1);
}

TEST(OracleV41, EntriesAndKeysMatch) {
  SKIP_WITHOUT_SHARED();
  Oracle oracle("tiny-v41", Precision::kF32Plain);
  const auto core = oracle.model.core({.rows = 33});
  std::map<std::string, std::vector<float>> stored;
  core->executor().set_tracer([&](const RowTrace& row) {
    const bool entry = row.operation == "compressor";
    if ((!entry && row.operation != "index key") || (row.layer != 1 && row.layer != 4)) return;
    if (row.tokens.size() % oracle.model.config().compress_ratios[row.layer] != 0) return;
    std::copy_n(
        reinterpret_cast<const float*>(row.bytes.data()), row.bytes.size() / sizeof(float),
        std::back_inserter(
            stored[fmt::format("layers.{}.{}", row.layer, entry ? "entries" : "index_keys")]));
  });
  oracle.model.run(*core, oracle.prompt(131), greedy_sampling(1));
  EXPECT_EQ(stored.size(), 4);
  for (const auto& [name, values] : stored) {
    Figures figures;
    figures.add(oracle.floats(131, name), values);
    EXPECT_LE(figures.max(), kExactTolerance) << name;
  }
}

TEST(OracleV41, SlowDsparkDraftsMatch) {
  SKIP_WITHOUT_SHARED();
  check_dspark_drafts("tiny-v41");
}

std::vector<std::byte> contents(const Tensor& tensor) {
  std::vector<std::byte> bytes(tensor.bytes);
  tensor.read(0, bytes);
  return bytes;
}

// The oracle's `wide` variant: 384 experts, and tables of 384 million rows in a sparse file.
class WideVariant {
 public:
  static constexpr int kExperts = 384;

  WideVariant() : stored_(read_shards(v41_oracle())), expected_(v41_expected()) {
    write_patched_config(folder.path(), R"({"n_routed_experts": 384, "num_experts_per_tok": 6,
        "engram_vocab_size": 64000000, "engram_num_embeddings": [384000346, 384000830]})");
    std::filesystem::copy(v41_oracle() / "tokenizer.json", folder.path());
    for (const auto& [name, tensor] : stored_) add(tensor);
    for (const Tensor& made : create_safetensors(folder.path() / "model.safetensors", list_))
      fill(made);
  }

  TempDir folder;

 private:
  static bool is_gate(const std::string& name) {
    return name.starts_with("layers.") && name.find(".ffn.gate.") != std::string::npos;
  }
  static bool is_table(const std::string& name) {
    return name.find(".engram.embed.") != std::string::npos;
  }

  void add(Tensor tensor) {
    const std::string name = tensor.name;
    const size_t at = name.find(".experts.");
    if (name.starts_with("layers.") && at != std::string::npos) {
      const int id = name[at + 9] - '0';
      for (int copy = id; id < 5 && copy < kExperts; copy += 5) {
        tensor.name = name.substr(0, at + 9) + std::to_string(copy) + name.substr(at + 10);
        sources_[list_.emplace_back(tensor).name] = name;
      }
      return;
    }
    if (is_gate(name)) tensor.shape[0] = kExperts;
    if (is_table(name)) tensor.shape[0] = name.starts_with("layers.1.") ? 384000346 : 384000830;
    sources_[list_.emplace_back(tensor).name] = name;
  }

  void fill(const Tensor& made) const {
    const Tensor& source = stored_.at(sources_.at(made.name));
    const std::vector<std::byte> bytes = contents(source);
    const int64_t rows = source.shape.empty() ? 1 : source.shape[0];
    const size_t row_bytes = bytes.size() / rows;
    const auto write_row = [&](int64_t row, size_t turn) {
      const auto first = bytes.begin() + row % rows * row_bytes;
      std::vector<std::byte> turned(row_bytes);
      std::rotate_copy(first, first + turn, first + row_bytes, turned.begin());
      made.file->write(made.offset + row * row_bytes, turned);
    };
    if (is_table(made.name)) {
      const std::string layer = made.name.substr(0, made.name.find("engram"));
      for (const int64_t row : expected_.at("wide." + layer + "engram_rows").read_integers())
        write_row(row, 0);
    } else if (is_gate(made.name)) {
      for (int row = 0; row < kExperts; ++row)
        write_row(row, made.name.ends_with(".weight") ? row / 6 * sizeof(uint16_t) : 0);
    } else {
      made.file->write(made.offset, bytes);
    }
  }

  const TensorMap stored_;
  const TensorMap expected_;
  std::vector<Tensor> list_;
  std::map<std::string, std::string> sources_;
};

TEST(OracleV41, SlowTheWideVariantMatches) {
  SKIP_WITHOUT_SHARED();
  const WideVariant wide;
  const TensorMap expected = v41_expected();
  TestModel model(wide.folder.path(), small_options(Precision::kF32Plain));
  const auto core = model.core();
  core->executor().model().set_observer([&](const Observation& seen) {
    if (seen.operation != "expert choice") return;
    Tokens chosen;
    for (int row = 0; row < seen.plan.rows; ++row)
      std::copy_n(row_of<int32_t>(seen, row), 6, std::back_inserter(chosen));
    EXPECT_EQ(chosen,
              as_tokens(expected.at(fmt::format("wide.plain.layers.{}.experts", seen.layer))));
  });
  Figures figures;
  figures.add(expected.at("wide.plain.logits").read_floats(),
              model.logits(*core, as_tokens(expected.at("wide.tokens"))));
  figures.print("the wide variant");
  EXPECT_LE(figures.max(), kExactTolerance);
  EXPECT_GT(core->statistics().engram_reads_from_disk, 0);
}

}  // namespace
}  // namespace lockstep::testing
