#include "diagnostics/bench/machine_limits.h"

#include <algorithm>
#include <cstring>

#include "base/arena.h"
#include "base/sizes.h"
#include "base/stopwatch.h"
#include "base/system_limits.h"

namespace lockstep {
namespace {

// Not a power of two, or its streams would fight over the same cache sets and memory banks.
constexpr size_t kPieceBytes = 2 * kMiB + 17 * kKiB;
constexpr size_t kLeastPieces = 512 * kMiB / kPieceBytes;
constexpr size_t kMostPieces = 4 * kGiB / kPieceBytes;

}  // namespace

double measure_read_bandwidth(const CpuContext& cpu,
                              const std::vector<std::span<const std::byte>>& buffers) {
  std::vector<const std::byte*> pieces;
  for (std::span<const std::byte> rest : buffers) {
    for (; rest.size() >= kPieceBytes && pieces.size() < kMostPieces;
         rest = rest.subspan(kPieceBytes)) {
      pieces.push_back(rest.data());
    }
  }
  Arena arena;
  if (pieces.size() < kLeastPieces) {
    pieces.resize(std::clamp<size_t>(available_memory() / 2 / kPieceBytes, 1, kLeastPieces));
    auto* own = arena.take<std::byte>(pieces.size() * kPieceBytes);
    cpu.pool.run(static_cast<int>(pieces.size()), [&](int i, int /*thread*/) {
      pieces[i] = static_cast<std::byte*>(std::memset(own + i * kPieceBytes, i | 1, kPieceBytes));
    });
  }

  double best = 0;
  for (const int streams : {1, 2, 4, 8, 16}) {
    const Stopwatch stopwatch;
    cpu.pool.run(static_cast<int>(pieces.size()), [&](int i, int /*thread*/) {
      int32_t sink = 0;
      cpu.kernels.probe_read(pieces[i], kPieceBytes, streams, &sink);
    });
    best = std::max(best, static_cast<double>(pieces.size() * kPieceBytes) / stopwatch.seconds());
  }
  return best;
}

double measure_int8_rate(const CpuContext& cpu) {
  constexpr int kRounds = 1 << 18;
  double best = 0;
  for (int attempt = 0; attempt < 3; ++attempt) {
    std::atomic<uint64_t> done = 0;
    const Stopwatch stopwatch;
    cpu.pool.run(32 * cpu.pool.threads(), [&](int task, int /*thread*/) {
      int32_t sink = task;
      done += cpu.kernels.probe_int8(kRounds, &sink);
    });
    best = std::max(best, static_cast<double>(done) / stopwatch.seconds());
  }
  return best;
}

}  // namespace lockstep
