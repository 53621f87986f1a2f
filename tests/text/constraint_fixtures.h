#pragma once

#include <memory>
#include <random>
#include <string>
#include <vector>

#include "text/grammar/reply_constraint.h"

namespace lockstep::testing {

inline bool has_bit(const uint32_t* mask, int32_t token) {
  return mask == nullptr || (mask[token / 32] >> token % 32 & 1) != 0;
}

// Draws allowed tokens up to EOS, which it leaves out, or until there are `limit`. Half the draws
// prefer punctuation, so that walks come to an end. It stops short at a dead end, with `ended`
// false.
struct RandomWalk {
  RandomWalk(ReplyConstraint constraint, const Tokenizer& tokenizer, int32_t eos, unsigned seed,
             size_t limit = 20000) {
    std::mt19937 random(seed);
    const int32_t slash = tokenizer.encode_plain("/").at(0);
    TokenMask storage;
    while (!ended && tokens.size() < limit) {
      const uint32_t* mask = constraint.mask(storage);
      std::vector<int32_t> any;
      std::vector<int32_t> marks;
      for (int32_t token = 0; token < tokenizer.size(); ++token) {
        if (!has_bit(mask, token)) continue;
        any.push_back(token);
        const std::string_view bytes = tokenizer.bytes_of(token);
        if (tokenizer.is_added(token) ||
            (bytes.size() <= 2 && bytes.find_first_of("\"]},</\\") != std::string_view::npos)) {
          marks.push_back(token);
        }
      }
      // A raw value ends only by way of "</".
      const bool in_tag = !tokens.empty() && tokenizer.bytes_of(tokens.back()).ends_with('<');
      if (in_tag && has_bit(mask, slash)) marks = {slash};
      const std::vector<int32_t>& pool = random() % 2 == 0 && !marks.empty() ? marks : any;
      if (pool.empty()) return;
      const int32_t token = pool[random() % pool.size()];
      if (!constraint.accept(token)) return;
      ended = token == eos;
      if (!ended) tokens.push_back(token);
    }
  }

  std::vector<int32_t> tokens;
  bool ended = false;
};

}  // namespace lockstep::testing
