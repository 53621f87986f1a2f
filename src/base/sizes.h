#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep {

inline constexpr uint64_t kKiB = uint64_t{1} << 10;
inline constexpr uint64_t kMiB = uint64_t{1} << 20;
inline constexpr uint64_t kGiB = uint64_t{1} << 30;

// Reads "96GiB", "1.5 gb", "512M" or a count of bytes. KB, MB, GB and TB are powers of 1000; the
// forms with an i, and single letters, are powers of 1024.
uint64_t parse_size(std::string_view text);

// As in "3.25 GiB".
std::string format_size(uint64_t bytes);
// The same, but never less when it is read again.
std::string format_least_size(uint64_t bytes);

}  // namespace lockstep
