#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace lockstep {

// Empties `folder` for a synthetic checkpoint of `bytes`, after checking that it holds only an
// earlier one and that the disk has room. The config waits under another name: it marks the folder
// as ours, while unwritten weights cannot be loaded by mistake.
void begin_synthetic_folder(const std::filesystem::path& folder, uint64_t bytes,
                            std::string_view config_json);

// Gives the config its real name.
void finish_synthetic_folder(const std::filesystem::path& folder);

}  // namespace lockstep
