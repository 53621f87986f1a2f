#include "checkpoint/identity.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <mutex>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/integers.h"
#include "base/private_folder.h"
#include "base/sizes.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kChunkBytes = kMiB;
constexpr int kChunksPerDrop = 256;

template <typename... Values>
std::string joined(const Values&... values) {
  return (fmt::format("{};", values) + ...);
}

// Within one tick of the file system's clock, a file can change again and keep its stamp.
bool has_settled(const FileStamp& stamp) {
  using namespace std::chrono;
  const auto changed = seconds(stamp.status_changed[0]) + nanoseconds(stamp.status_changed[1]);
  const auto tick = milliseconds(stamp.status_changed[1] == 0 ? 2000 : 20);
  return system_clock::now().time_since_epoch() > changed + tick;
}

// What is remembered of one shard. `seal` binds the digest to the stamp, and shows damage.
struct Memo {
  Digest digest{};
  Digest seal{};
};

Digest seal_of(const FileStamp& stamp, const Digest& digest) {
  return sha256({std::as_bytes(std::span(&stamp, 1)), digest});
}

fs::path memo_path(const fs::path& folder, const FileStamp& stamp) {
  return folder / fmt::format("{:x}-{:x}.lockstep-shard", static_cast<uint64_t>(stamp.device),
                              static_cast<uint64_t>(stamp.inode));
}

std::optional<Digest> recall(const fs::path& folder, const FileStamp& stamp) try {
  if (folder.empty()) return {};
  Memo memo;
  File::open(memo_path(folder, stamp)).read(0, std::as_writable_bytes(std::span(&memo, 1)));
  if (memo.seal != seal_of(stamp, memo.digest)) return {};
  return memo.digest;
} catch (const Error&) {
  return {};
}

void remember(const fs::path& folder, const FileStamp& stamp, const Digest& digest) try {
  if (folder.empty()) return;
  const Memo memo = {digest, seal_of(stamp, digest)};
  create_private_folder(folder);
  File::create(memo_path(folder, stamp), kPrivateFileMode)
      .write(0, std::as_bytes(std::span(&memo, 1)));
} catch (const Error&) {
  return;  // The next start reads the shard again.
}

struct Shard {
  const File* file;  // Not its path, which may name another file by now.
  FileStamp stamp;
  std::optional<Digest> digest;
  bool holds_table;
};

XXH128_canonical_t hash_chunk(std::span<const std::byte> bytes) {
  XXH128_canonical_t hash;
  XXH128_canonicalFromHash(&hash, XXH3_128bits(bytes.data(), bytes.size()));
  return hash;
}

// False too where the file system cannot tell.
bool is_chunk_of_hole(const File& file, uint64_t offset) {
  const off_t data = ::lseek(file.descriptor(), static_cast<off_t>(offset), SEEK_DATA);
  return data < 0 ? errno == ENXIO : static_cast<uint64_t>(data) >= offset + kChunkBytes;
}

Digest hash_shard(const Shard& shard, ThreadPool& pool,
                  const std::function<void(uint64_t)>& on_read) {
  static const XXH128_canonical_t kZerosHash = hash_chunk(std::vector<std::byte>(kChunkBytes));
  const File& file = *shard.file;
  const uint64_t size = file.size();
  // Past every offset if the call fails.
  const auto first_hole = static_cast<uint64_t>(::lseek(file.descriptor(), 0, SEEK_HOLE));
  std::vector<XXH128_canonical_t> hashes(ceil_div(size, kChunkBytes));
  std::vector<std::vector<std::byte>> buffers(pool.threads());
  pool.run(static_cast<int>(hashes.size()), [&](int chunk, int thread) {
    const uint64_t offset = chunk * kChunkBytes;
    const uint64_t bytes = std::min(kChunkBytes, size - offset);
    if (bytes == kChunkBytes && offset >= first_hole && is_chunk_of_hole(file, offset)) {
      hashes[chunk] = kZerosHash;
    } else {
      std::vector<std::byte>& buffer = buffers[thread];
      buffer.resize(bytes);
      file.read(offset, buffer);
      hashes[chunk] = hash_chunk(buffer);
      // Cached, the tables would push out the weights that are about to be loaded.
      if (shard.holds_table && chunk % kChunksPerDrop == 0 && chunk > 0)
        ::posix_fadvise(file.descriptor(), 0, static_cast<off_t>(offset), POSIX_FADV_DONTNEED);
    }
    on_read(bytes);
  });
  return sha256({std::as_bytes(std::span(hashes))});
}

std::vector<Shard> list_shards(const Checkpoint& checkpoint, const fs::path& memo_folder) {
  std::vector<const File*> table_files;
  for (const int layer : checkpoint.config().engram.layers) {
    table_files.push_back(
        checkpoint.table(fmt::format("layers.{}.engram.embed.weight", layer)).values.file);
  }
  std::vector<Shard> shards;
  for (const File* file : checkpoint.files()) {
    const FileStamp stamp = file->stamp();
    shards.push_back(
        {file, stamp, recall(memo_folder, stamp), std::ranges::count(table_files, file) > 0});
  }
  return shards;
}

}  // namespace

// The bindings stop compiling when a field is added, so that none is forgotten.
Digest config_digest(const Config& config) {
  const auto& [architecture, vocab, hidden, layers, positions, bos, eos, norm_eps, hc_eps, sinkhorn,
               heads, head_dim, q_rank, groups, output_rank, window, ratios, index_heads,
               index_topk, theta, compress_theta, yarn, sharing, engram, experts, per_token, width,
               hash_layers, routed_scale, swiglu_limit, drafter, drafter_blocks, dspark] = config;
  const auto& [factor, original_positions, beta_fast, beta_slow] = yarn;
  const auto& [block_size, noise_token, markov_rank, targets, draft_experts, draft_per_token] =
      dspark;
  std::string text =
      joined(vocab, hidden, layers, positions, bos, eos, norm_eps, hc_eps, sinkhorn, heads,
             head_dim, q_rank, groups, output_rank, window, index_heads, index_topk, theta,
             compress_theta, experts, per_token, width, hash_layers, routed_scale, swiglu_limit,
             static_cast<int>(drafter), drafter_blocks, factor, original_positions, beta_fast,
             beta_slow, block_size, noise_token, markov_rank);
  for (const int ratio : ratios) text += joined(ratio);
  for (const int target : targets) text += joined(target);
  // V4's text must stay as it is, or its disk caches would miss.
  if (architecture == Architecture::kV41) {
    const auto& [sources, indexers, candidate_layer, blocks, block_entries] = sharing;
    const auto& [engram_layers, table_rows, ngram_size, engram_heads, engram_dim, engram_vocab,
                 folded_vocab, pad] = engram;
    text += joined("V4.1", draft_experts, draft_per_token, candidate_layer, blocks, block_entries,
                   ngram_size, engram_heads, engram_dim, engram_vocab, folded_vocab, pad);
    for (const std::vector<int>* list : {&sources, &indexers, &engram_layers, &table_rows}) {
      text += joined("list");
      for (const int item : *list) text += joined(item);
    }
  }
  return sha256({std::as_bytes(std::span(text))});
}

Digest weights_identity(const Checkpoint& checkpoint, const fs::path& memo_folder, ThreadPool& pool,
                        const std::function<void(uint64_t done, uint64_t total)>& progress) {
  const std::vector<Shard> shards = list_shards(checkpoint, memo_folder);
  uint64_t total = 0;
  for (const Shard& shard : shards) total += shard.digest ? 0 : shard.stamp.bytes;
  uint64_t done = 0;
  std::mutex mutex;
  const auto on_read = [&](uint64_t bytes) {
    const std::lock_guard lock(mutex);
    done += bytes;
    if (progress) progress(done, total);
  };

  std::vector<Digest> digests = {config_digest(checkpoint.config())};
  for (const Shard& shard : shards) {
    if (shard.digest) {
      digests.push_back(*shard.digest);
      continue;
    }
    const bool settled = has_settled(shard.stamp);
    digests.push_back(hash_shard(shard, pool, on_read));
    if (shard.file->stamp() != shard.stamp) {
      fail("{} changed while it was being read. Start again once it is complete.",
           shard.file->path().string());
    }
    if (settled) remember(memo_folder, shard.stamp, digests.back());
  }
  return sha256({std::as_bytes(std::span(digests))});
}

}  // namespace lockstep
