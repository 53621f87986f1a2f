#pragma once

#include <map>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/gguf/gguf_set.h"
#include "checkpoint/stored.h"

namespace lockstep {

// The tensors of a GGUF set under their official names, either the trunk's or a drafter's. Making
// it checks that each is there with the right shape and a known type, and that none is left over.
class GgufWeights {
 public:
  // Those of the drafter, if `config` has one. Its first block is `first_block` in the file.
  // `set` must outlive this.
  GgufWeights(const GgufSet& set, const Config& config, int first_block = 0);

  // As in Checkpoint.
  StoredMatrix matrix(std::string_view name) const;
  StoredFloats floats(std::string_view name) const;
  StoredExpert expert(std::string_view layer, int id) const;
  std::vector<int32_t> read_hash_routes(int layer, int experts) const;

 private:
  // Some rows and columns of a tensor. For routed experts, those of the first.
  struct View {
    const GgufTensor* tensor = nullptr;  // null for a vector of ones
    int rows = 1;
    int cols = 0;
    uint64_t first_row = 0;
    uint64_t first_col = 0;

    StoredRows stored_rows() const;
  };

  const View& view(std::string_view name) const;

  const GgufSet& set_;
  std::map<std::string, View, std::less<>> views_;
};

}  // namespace lockstep
