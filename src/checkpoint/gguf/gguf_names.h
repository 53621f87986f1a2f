#pragma once

#include <string>
#include <string_view>

#include "checkpoint/config.h"

namespace lockstep {

// The GGUF tensor that holds an official one, as "blk.2.attn_q_a.weight" does
// "layers.2.attn.wq_a.weight". Expert 0 stands for all. "mtp.0." is `first_block` in its file.
std::string gguf_name(std::string_view official, int first_block);

// Whether the engine has no use for a tensor: it is for images, or is a drafter's copy of the
// trunk's.
bool is_spare_gguf_tensor(std::string_view name, DrafterKind file_kind);

}  // namespace lockstep
