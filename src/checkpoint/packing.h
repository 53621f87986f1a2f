#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "formats/matrix.h"
#include "kernels/cpu_context.h"

namespace lockstep {

// Bytes done and bytes in all. Called from one thread at a time.
using Progress = std::function<void(uint64_t done, uint64_t total)>;

// A stored matrix's packed shape, without data. In int8, formats without an integer product are
// recoded. A format whose blocks the K slices would cut becomes kInt8 there, and else kF32.
Matrix packed_shape(const StoredMatrix& stored, Precision precision, int k_slice_cols = 0);

// The same for a matrix that multiplies floats in every precision.
Matrix float_shape(const StoredMatrix& stored, int k_slice_cols);

// Some whole panels of a stored matrix, and the packed matrix that they belong in.
struct RowRun {
  StoredMatrix stored;
  Matrix target;
  int first_row;  // of the stored matrix
  int rows;
  int first_col = 0;

  FileRange values() const;
  // Without a file if the format has no scales.
  FileRange scales() const;
  // For a run of this length that starts anywhere.
  uint64_t most_scale_bytes() const;
  // Takes the bytes of those two ranges, at any alignment.
  void pack(const Kernels& kernels, const std::byte* value_data, const std::byte* scale_data) const;

 private:
  void pack_k_slices(const Kernels& kernels, const StoredPanel& whole, size_t row_bytes,
                     int row) const;
};

// How many rows come to about so many bytes, in whole panels.
int rows_in(uint64_t bytes, const StoredMatrix& stored);

// Reads weights from the shards straight into their final place, on all threads. Each thread holds
// one small piece of a file at a time.
class Packer {
 public:
  static constexpr uint64_t kBytesPerThread = uint64_t{2} << 20;

  // Fills `target` from its own rows of `stored`, and the columns from `first_col` on.
  void add(const StoredMatrix& stored, const Matrix& target, int first_col = 0);
  // Copies the stored.whole().bytes of a table without scales, so its rows keep their stride.
  void add_copy(const StoredMatrix& stored, std::byte* target);
  // Widens stored.count values.
  void add_floats(const StoredFloats& stored, float* target);

  // Does and forgets what was added.
  void run(const CpuContext& cpu, const Progress& progress = {});

 private:
  struct Job {
    enum class Kind { kPanels, kCopy, kFloats } kind;
    StoredMatrix stored;
    Matrix target;
    int first_col = 0;
  };
  struct Piece {
    int job;
    int first_row;  // of the stored matrix
    int rows;
  };
  struct Staging {
    std::vector<std::byte> values;
    std::vector<std::byte> scales;
  };

  void add_job(const Job& job, int first_row, int rows, int rows_per_piece);
  static void do_piece(const Job& job, const Piece& piece, const Kernels& kernels,
                       Staging& staging);

  std::vector<Job> jobs_;
  std::vector<Piece> pieces_;
  std::vector<Staging> staging_;
};

}  // namespace lockstep
