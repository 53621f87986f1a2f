#include "base/error.h"
#include "diagnostics/synth/synth.h"

namespace lockstep {
namespace {

Config flash() {
  Config config;
  config.vocab_size = 129280;
  config.hidden_size = 4096;
  config.layers = 43;
  config.max_positions = 1 << 20;
  config.heads = 64;
  config.head_dim = 512;
  config.q_rank = 1024;
  config.output_groups = 8;
  config.output_rank = 1024;
  config.window = 128;
  config.compress_ratios = {0, 0};
  for (int layer = 2; layer < config.layers; ++layer) {
    config.compress_ratios.push_back(layer % 2 == 0 ? kShortRatio : kLongRatio);
  }
  config.index_heads = 64;
  config.index_topk = 512;
  config.rope_theta = 10000;
  config.compress_rope_theta = 160000;
  config.yarn = {.factor = 16, .original_max_positions = 1 << 16};
  config.experts = 256;
  config.experts_per_token = 6;
  config.expert_width = 2048;
  config.hash_layers = 3;
  config.routed_scale = 1.5F;
  config.drafter = DrafterKind::kMtp;
  config.drafter_blocks = 1;
  return config;
}

// Flash's widths, with every kind of layer and of router.
Config slice() {
  Config config = flash();
  config.vocab_size = 16384;
  config.layers = 4;
  config.compress_ratios = {0, kShortRatio, kLongRatio, kShortRatio};
  config.experts = 64;
  config.hash_layers = 1;
  return config;
}

// The slice's structure, narrow enough for tests. A hundred tokens make the indexer choose.
Config tiny() {
  Config config = slice();
  config.vocab_size = 512;
  config.hidden_size = 128;
  config.max_positions = 16384;
  config.heads = 8;
  config.head_dim = 256;
  config.q_rank = 128;
  config.output_groups = 4;
  config.output_rank = 64;
  config.index_heads = 16;
  config.index_topk = 16;
  config.yarn.original_max_positions = 1024;
  config.experts = 16;
  config.experts_per_token = 4;
  config.expert_width = 128;
  return config;
}

}  // namespace

Config synth_preset(std::string_view name) {
  if (name == "tiny") return tiny();
  if (name == "slice") return slice();
  if (name == "flash") return flash();
  fail("there is no preset \"{}\". Choose tiny, slice or flash.", name);
}

}  // namespace lockstep
