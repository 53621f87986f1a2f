#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace lockstep {

// What Linux lets this process use. `root` holds proc/ and sys/.

// Bytes that can be taken without swapping or meeting the limit of a cgroup (v1 or v2, at any
// level above the process). Page cache counts as free, and so does what ZFS's cache can give up.
uint64_t available_memory(const std::filesystem::path& root = "/");

// That, less headroom for the system and for the page tables.
uint64_t default_memory_budget(const std::filesystem::path& root = "/");

// The cgroups' CPU quota in whole cores, at least 1; nothing without a quota.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

uint64_t peak_resident_memory();

std::string host_name();
// The host's name and its kernel's boot, since names alone can repeat.
std::string host_identity();

}  // namespace lockstep
