#pragma once

// What a GGUF file's keys say about the model. A key that is absent is derived from the tensors
// where it can be, and a number may have any type that holds it.

#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf/gguf_file.h"

namespace lockstep {

// The architectures of drafters' files. llama.cpp's MTP files have the model's own.
inline constexpr std::string_view kDflashArchitecture = "dflash";
inline constexpr std::string_view kDs4DsparkArchitecture = "deepseek4-dspark";
inline constexpr std::string_view kDs4MtpArchitecture = "deepseek4_mtp_support";
bool is_drafter_architecture(std::string_view name);

// antirez's V4.1 files hold the text of config.json under this key, in place of llama.cpp's keys.
inline constexpr std::string_view kDs4ConfigKey = "deepseek41.config";

// Refuses other architectures, and a drafter's file.
Architecture gguf_architecture(const GgufFile& gguf);
bool is_gguf_drafter(const GgufFile& gguf);

// Within the limits of read_config(), and without a drafter.
Config read_gguf_config(const GgufFile& gguf);
EngramConstants read_engram_constants(const GgufFile& gguf);

// How many drafter blocks the release had, as far as `compress_ratios` still tells.
int listed_drafter_blocks(const GgufFile& gguf);

}  // namespace lockstep
