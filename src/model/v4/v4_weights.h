#pragma once

#include <optional>
#include <vector>

#include "model/draft/dspark.h"
#include "model/draft/mtp.h"
#include "model/model.h"

namespace lockstep {

// DeepSeek V4's parameters, pools and fields.
class V4Weights final : public ModelWeights {
 public:
  struct CompressorWeights {
    Weight wkv;
    Weight wgate;
    Vector ape;
    Vector norm;
    Field state;  // a row is a token's values, then its logits
    Field out;
  };
  struct IndexerWeights {
    Weight wq_b;
    Weight weights_proj;
    CompressorWeights compressor;
  };
  struct Layer {
    LayerWeights common;
    std::optional<CompressorWeights> compressor{};  // unless it sees only its window
    std::optional<IndexerWeights> indexer{};        // at ratio 4
  };

  V4Weights(const Config& model_config, Precision precision, WeightLoader& loader, Arena& arena);

  void read_tables(const Checkpoint& checkpoint) override;
  void bound_reach(int positions, Capacity& capacity) const override;
  std::unique_ptr<Model> make_model(const Setting& setting) const override;

  Table embedding;
  std::vector<Layer> layers;
  HcWeights head_mix;
  Weight head;
  std::optional<MtpWeights> mtp;
  std::optional<DsparkWeights> dspark;

 private:
  Field add_window();
  void add_layer(int number, WeightLoader& loader);
  void add_drafter(WeightLoader& loader);

  RowFormat row_format_;
  WeightFormat key_format_;
  Rope plain_rope_;
  Rope compressed_rope_;
};

}  // namespace lockstep
