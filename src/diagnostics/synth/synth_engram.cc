#include <algorithm>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "diagnostics/synth/synth.h"
#include "diagnostics/synth/synth_config.h"
#include "diagnostics/synth/synth_tokenizer.h"
#include "engram/hash.h"
#include "engram/token_map.h"
#include "text/tokenizer/tokenizer.h"

namespace lockstep {

Config with_synthetic_engram(Config config) {
  EngramConfig& engram = config.engram;
  if (engram.layers.empty()) return config;
  // The other numbers are checked before anything is derived from them.
  engram.table_rows.assign(engram.layers.size(), 1);
  engram.compressed_vocab_size = 1;
  parse_config(synthetic_config_json(config, {}), kSynthConfigName);

  engram.table_rows.clear();
  for (const std::vector<uint32_t>& primes : engram_primes(engram)) {
    const int64_t rows = std::accumulate(primes.begin(), primes.end(), int64_t{0});
    if (rows > std::numeric_limits<int>::max()) {
      fail("an engram_vocab_size of {} makes a table of {} rows, which is 2^31 or more. Lower it.",
           engram.vocab_size, rows);
    }
    engram.table_rows.push_back(static_cast<int>(rows));
  }
  const Tokenizer tokenizer({"the tokenizer for synth", synthetic_tokenizer_json(config)});
  engram.compressed_vocab_size = std::ranges::max(engram_token_map(tokenizer.token_names())) + 1;
  return config;
}

}  // namespace lockstep
