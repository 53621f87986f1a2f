#pragma once

#include "model/attention.h"
#include "model/head.h"
#include "model/hyper_connection.h"
#include "model/moe.h"

namespace lockstep {

// The parts that the trunk and the drafters are both made of, with their buffers.
class Layers {
 public:
  Layers(Weights& model_weights, const KvCache& cache, const CpuContext& machine, Scratch& scratch);

  // Starts work on a plan's rows. The plan must outlive the pass.
  Pass begin(const StepPlan& plan, bool by_rows = false);
  // Takes the streams through one layer. Naming the layer that will follow at once saves a barrier.
  void run(const Pass& pass, const LayerWeights& layer, const LayerWeights* next = nullptr);

  const Weights& weights;
  Observer observer;
  MatmulQueue products;
  Exchange exchange;
  HyperConnections residual;
  Attention attention;
  Moe moe;
  Head head;

 private:
  const KvCache& cache_;
  const CpuContext machine_;
  Rotary plain_rotary_;
  Rotary compressed_rotary_;
  Rows<Rotation> rotations_;
};

}  // namespace lockstep
