#pragma once

#include <filesystem>
#include <string_view>

namespace lockstep {

// The folder that `name` stands for: a folder itself, or a repository such as
// "deepseek-ai/DeepSeek-V4-Flash" in the Hugging Face cache. Downloads nothing, and needs no
// weights in the folder.
std::filesystem::path locate_model(std::string_view name);

}  // namespace lockstep
