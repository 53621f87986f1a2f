#pragma once

#include <optional>
#include <vector>

#include "model/draft/dspark.h"
#include "model/model.h"
#include "model/v41/engram_stage.h"

namespace lockstep {

// DeepSeek V4.1's parameters, pools and fields.
class V41Weights final : public ModelWeights {
 public:
  // Of a layer that makes entries, and from them the indexers' keys.
  struct SourceWeights {
    Weight wkv;
    Vector norm;
    Weight wk;
    Vector k_norm;
    Weight wgate{};  // these two at ratio 2
    Field state{};   // a row is a token's values, then its logits
  };
  struct IndexerWeights {
    Weight wq_b;
    Weight weights_proj;
  };
  struct Layer {
    LayerWeights common;
    Field entries{};  // the nearest source's, unless it sees only its window
    Field keys{};
    std::optional<SourceWeights> source{};
    std::optional<IndexerWeights> indexer{};  // without one, the last choice stands
    std::optional<EngramWeights> engram{};
  };

  V41Weights(const Config& model_config, Precision precision, WeightLoader& loader);

  void bound_reach(int positions, Capacity& capacity) const override;
  std::unique_ptr<Model> make_model(const Setting& setting) const override;

  Table embedding;
  std::vector<Layer> layers;
  HcWeights head_mix;
  Weight head;
  std::optional<DsparkWeights> dspark;

 private:
  Field add_window();
  void add_layer(int number, WeightLoader& loader);
  SourceWeights add_source(const std::string& prefix, int ratio, WeightLoader& loader);
  void add_drafter(WeightLoader& loader);

  bool rounds_;
  Rope plain_rope_;
  Rope compressed_rope_;
  Field entries_;  // of the last source so far
  Field keys_;
};

}  // namespace lockstep
