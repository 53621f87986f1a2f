#pragma once

#include <vector>

#include "backend/cpu/sharding.h"
#include "backend/experts/expert_store.h"
#include "backend/weight_loader.h"

namespace lockstep {

// A table with a row for each token, as the checkpoint stores it.
struct Embedding {
  std::byte* data = nullptr;
  int width = 0;
  WeightFormat format = WeightFormat::kBf16;
  size_t row_stride = 0;

  void read(const Kernels& kernels, int32_t token, float* out) const;
};

// One rank's part of a model's weights, packed. It lays them out in `arena` as the model asks.
class CpuWeights final : public WeightLoader {
 public:
  // `checkpoint` must outlive it. `config_in_use` is its config, with or without the drafter.
  CpuWeights(const Checkpoint& checkpoint, Config config_in_use, Precision weights_precision,
             Arena& arena, const Place& own = {});

  Weight matrix(const std::string& name, Use use) override;
  Vector vector(const std::string& name) override;
  const float* host_vector(const std::string& name) override;
  Table table(const std::string& name) override;
  Rope rope(const Rotary& rotary) override;
  uint64_t matrix_bytes() const override { return matrix_bytes_; }

  // Reads the weights, and the routed experts too if `expert_slots` holds them all.
  void load(int expert_slots, const CpuContext& context, const Progress& progress = {});

  // wo_a has a part for each of this rank's groups, and wo_b for each of its subtrees.
  const Matrix& part(Weight weight, int index) const { return matrices_[weight.id].parts[index]; }
  const Matrix& operator[](Weight weight) const { return part(weight, 0); }
  Use::Shard shard_of(Weight weight) const { return matrices_[weight.id].shard; }
  // Null for no vector.
  const float* operator[](Vector floats) const { return floats ? vectors_[floats.id] : nullptr; }
  const Embedding& operator[](Table rows) const { return tables_[rows.id]; }
  const Rotary& operator[](Rope frequencies) const { return ropes_[frequencies.id]; }
  int ropes() const { return static_cast<int>(ropes_.size()); }

  const Config config;
  const Precision precision;
  const Sharding sharding;
  ExpertStore experts;

 private:
  struct Sharded {
    Use::Shard shard;
    std::vector<Matrix> parts;
  };

  Matrix place(const StoredMatrix& stored, Matrix packed, int first_col = 0);
  std::vector<Matrix> place_own(const StoredMatrix& stored, Matrix whole, Use::Shard shard);

  const Checkpoint& checkpoint_;
  Arena& arena_;
  Packer packer_;
  std::vector<Sharded> matrices_;
  std::vector<const float*> vectors_;
  std::vector<Embedding> tables_;
  std::vector<Rotary> ropes_;
  uint64_t matrix_bytes_ = 0;
};

}  // namespace lockstep
