#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"

namespace lockstep {

// All Engram tables, one after the other.
inline constexpr std::string_view kJoinedTables = "per_layer_token_embd.weight";

// The GGUF tensor that holds an official one, as "blk.2.attn_q_a.weight" does
// "layers.2.attn.wq_a.weight". Expert 0 stands for all. "mtp.0." is `first_block` in its file.
std::string gguf_name(std::string_view official, int first_block);

// The names that it has instead in the files of antirez's ds4 and in early files of V4.1.
std::vector<std::string> other_gguf_names(std::string_view official);

// Whether the engine has no use for a tensor: it is for images, or is a drafter's copy of the
// trunk's.
bool is_spare_gguf_tensor(std::string_view name, DrafterKind file_kind);

}  // namespace lockstep
