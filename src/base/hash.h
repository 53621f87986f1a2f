#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

namespace lockstep {

// SHA-256, for keys that users' text can influence.
using Digest = std::array<std::byte, 32>;

// The digest of the parts, joined.
Digest sha256(std::initializer_list<std::span<const std::byte>> parts);
std::string to_hex(const Digest& digest);

// XXH3: quick, for finding damage and differences.
uint64_t checksum(std::span<const std::byte> bytes, uint64_t seed = 0);

}  // namespace lockstep
