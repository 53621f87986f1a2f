#pragma once

#include <vector>

#include "engram/hash.h"

namespace lockstep::testing {

inline constexpr EngramHash::Sources kSources = {"m/config.json", "m/tokenizer.json"};

// That of V4.1-Flash.
inline EngramConfig flash_engram_config() {
  return {.layers = {1, 14},
          .table_rows = {384006168, 384016682},
          .max_ngram_size = 4,
          .heads = 8,
          .head_dim = 256,
          .vocab_size = 16000000,
          .compressed_vocab_size = 99092,
          .pad_token = 2};
}

// [tokens, columns]
inline std::vector<uint32_t> rows_of_sequence(const EngramHash& hash, int columns, int table,
                                              std::span<const int32_t> tokens) {
  std::vector<uint32_t> rows(tokens.size() * columns);
  for (size_t at = 0; at < tokens.size(); ++at) {
    hash.rows(table, tokens.first(at + 1), std::span(rows).subspan(at * columns, columns));
  }
  return rows;
}

}  // namespace lockstep::testing
