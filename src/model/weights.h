#pragma once

// The model's parameters, packed. Names follow the checkpoint's.

#include <vector>

#include "backend/experts/expert_store.h"
#include "model/sharding.h"

namespace lockstep {

// Short, wide matrices are cut into K slices of so many inputs, so that many cores can share them.
inline constexpr int kSplitKCols = 512;

// A table with a row of BF16 or F32 values for each token.
struct Embedding {
  std::byte* data = nullptr;
  int width = 0;
  bool bf16 = true;

  void read(const Kernels& kernels, int32_t token, float* out) const;
};

struct MixWeights {
  Matrix fn;
  const float* base = nullptr;
  const float* scale = nullptr;
  const float* norm = nullptr;  // of what reads the mix
};

struct CompressorWeights {
  Matrix wkv;
  Matrix wgate;
  const float* ape = nullptr;
  const float* norm = nullptr;
};

struct IndexerWeights {
  Matrix wq_b;
  Matrix weights_proj;
  CompressorWeights compressor;
};

struct AttentionWeights {
  Matrix wq_a;
  Matrix wq_b;
  Matrix wkv;
  std::vector<Matrix> wo_a;  // one for each of this rank's groups
  std::vector<Matrix> wo_b;  // one for each of its subtrees, with a K slice for each group
  const float* q_norm = nullptr;
  const float* kv_norm = nullptr;
  const float* sinks = nullptr;
  CompressorWeights compressor;
  IndexerWeights indexer;
};

struct MoeWeights {
  Matrix gate;
  const float* bias = nullptr;  // null in a hash layer
  Expert shared;
};

struct LayerWeights {
  int number = 0;  // the drafter's layers follow the trunk's
  int ratio = 0;
  MixWeights attention_mix;
  AttentionWeights attention;
  MixWeights moe_mix;
  MoeWeights moe;
};

struct MtpWeights {
  Matrix e_proj;
  Matrix h_proj;
  const float* enorm = nullptr;
  const float* hnorm = nullptr;
};

struct DsparkWeights {
  Matrix main_proj;
  const float* main_norm = nullptr;
  Embedding markov_w1;
  Matrix markov_w2;
  const float* confidence = nullptr;
};

// One rank's part of them. Making it lays the weights out in `arena` and reads nothing.
class Weights {
 public:
  // `checkpoint` must outlive it. Without `with_drafter`, config.drafter is kNone.
  Weights(const Checkpoint& checkpoint, Precision weights_precision, bool with_drafter,
          Arena& arena, const Place& own = {});

  // Reads the weights, and the routed experts too if `expert_slots` holds them all.
  void load(int expert_slots, const CpuContext& machine, const Progress& progress = {});

  // What the trunk holds for a token to read, if no expert is shared with another.
  uint64_t bytes_per_token() const;

  const Config config;
  const Precision precision;
  const Sharding sharding;

  Embedding embedding;
  std::vector<LayerWeights> layers;
  MixWeights head_mix;
  Matrix head;
  int32_t* hash_routes = nullptr;  // [hash layer, token, top-k]
  MixWeights drafter_head_mix;
  MtpWeights mtp;
  DsparkWeights dspark;
  ExpertStore experts;

 private:
  Matrix place(const StoredMatrix& stored, Matrix packed, int first_col = 0);
  Matrix matrix(const std::string& name, int k_slice_cols = 0);
  Matrix exact_matrix(const std::string& name, int k_slice_cols);
  Matrix shard(const std::string& name, Range rows);
  Matrix own_outputs(const std::string& name);
  Expert shared_expert(const std::string& prefix);
  const float* floats(const std::string& name);
  Embedding table(const std::string& name);
  MixWeights mix(const std::string& stem, const std::string& norm);
  CompressorWeights compressor(const std::string& prefix);
  AttentionWeights attention(const std::string& prefix, int ratio);
  LayerWeights layer(int number);
  void lay_out_drafter();

  const Checkpoint& checkpoint_;
  Arena& arena_;
  Packer packer_;
  uint64_t matrix_bytes_ = 0;
  uint64_t trunk_matrix_bytes_ = 0;
};

}  // namespace lockstep
