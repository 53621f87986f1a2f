#pragma once

#include <span>

#include "lockstep/request.h"

namespace lockstep {

// Each throws a RequestError that names the field.

void check_token_ids(std::span<const int32_t> tokens, int vocab_size, const std::string& field);
void check_sampling(const Sampling& sampling, int vocab_size);
// `needs_room` says that at least one token is to follow.
void check_prompt(std::span<const int32_t> prompt, bool needs_room, int vocab_size,
                  int max_model_len);

}  // namespace lockstep
