#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>

#include "base/hash.h"
#include "base/thread_pool.h"
#include "checkpoint/checkpoint.h"

namespace lockstep {

// Part of the disk cache's key: a field that is added must leave V4's digest as it is.
Digest config_digest(const Config& config);

// A digest of the parsed config and of every byte of every shard. Paths and threads do not matter.
//
// Each shard's digest is remembered in `memo_folder`, unless that is empty, until the file changes.
// A memo that cannot be written is no error. `progress`, which may be empty, counts the bytes that
// have to be read, and is called by one thread at a time.
Digest weights_identity(const Checkpoint& checkpoint, const std::filesystem::path& memo_folder,
                        ThreadPool& pool,
                        const std::function<void(uint64_t done, uint64_t total)>& progress);

}  // namespace lockstep
