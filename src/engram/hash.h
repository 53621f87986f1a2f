#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "checkpoint/engram_config.h"

namespace lockstep {

// How many rows each column of each table owns: the primes from `vocab_size` on, dealt out in
// order. A table's add up to its rows. Does not read `table_rows`.
std::vector<std::vector<uint32_t>> engram_primes(const EngramConfig& config);

// Tells which rows of the Engram tables a token reads. It never changes, so threads may share one.
class EngramHash {
 public:
  // The files that errors name.
  struct Sources {
    std::string_view config;
    std::string_view tokenizer;
  };

  // `token_map` is from engram_token_map(). Refuses a config and a tokenizer that do not agree.
  EngramHash(const EngramConfig& config, std::vector<int32_t> token_map, const Sources& sources);

  // Writes the config's columns() rows of the last of `tokens`, in the table of `layers[table]`.
  // Only the last max_ngram_size tokens count; with fewer, the first starts the sequence.
  // Allocates nothing.
  void rows(int table, std::span<const int32_t> tokens, std::span<uint32_t> out) const;

  // All else that decides the rows is in the config.
  std::span<const int32_t> token_map() const { return token_map_; }

 private:
  struct Table {
    std::vector<uint64_t> multipliers;  // for the token, the one before it, and so on
    std::vector<uint32_t> primes;       // by column
  };

  uint64_t folded(int32_t token) const;

  std::vector<int32_t> token_map_;
  int32_t pad_token_;
  int heads_;
  std::vector<Table> tables_;
};

}  // namespace lockstep
