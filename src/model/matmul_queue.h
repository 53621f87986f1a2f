#pragma once

#include <atomic>
#include <climits>
#include <vector>

#include "formats/matrix.h"
#include "kernels/cpu_context.h"
#include "model/epilogue_queue.h"
#include "model/rows.h"

namespace lockstep {

// output[r] = weights . input[r] for r below `rows`, or input[gather[r]] with a list.
struct PackedMatmul {
  const Matrix* weights;
  Activations input;
  Rows<float> output;
  int rows;
  const int32_t* gather = nullptr;
  // The only outputs wanted, in whole panels. Like `output`, it counts in the whole matrix's rows.
  Range outputs = {0, INT_MAX};
};

// Adds `count` runs of `size` floats, `stride` apart, in a pairwise tree. The first gets the sum.
void add_in_tree(const Kernels& kernels, float* partials, size_t stride, int count, int size);

// Runs several products in one pass of the thread pool. It shares them out by panels, by rows and
// by K slices, in whatever way fills the threads; none of these changes a bit.
class MatmulQueue {
 public:
  MatmulQueue(Scratch& scratch, int max_products, int max_k_slices, int max_units);

  void add(const PackedMatmul& product);
  // Adds work on the outputs of the products that were added since the last call.
  void then(Tile whole, int unit, TileWork work);

  // Runs the products. Their epilogues are done too if that comes for free, and `may_be_eager`.
  void run_products(const CpuContext& machine, bool may_be_eager);
  // Runs the epilogues that are left.
  void run_epilogues(const CpuContext& machine) { epilogues_.run(machine.pool); }

  void run(const CpuContext& machine) {
    run_products(machine, true);
    run_epilogues(machine);
  }
  void run(const CpuContext& machine, const PackedMatmul& product) {
    add(product);
    run(machine);
  }

  // Counts a product that was done elsewhere.
  void count(const CpuContext& machine, uint64_t bytes, uint64_t multiply_adds);
  // The weight bytes and the multiply-adds of all products so far.
  uint64_t bytes_read() const { return bytes_read_; }
  uint64_t multiply_adds() const { return multiply_adds_; }

 private:
  struct Job {
    PackedMatmul product;
    int first_panel = 0;
    int panels = 0;
    uint64_t multiply_adds = 0;
    int first_task = 0;
    int panel_step = 0;
    int row_step = 0;
    int epilogue = -1;
    // When each K slice is a task of its own: [piece, K slice, row, col], and for each piece the
    // K slices that are not done.
    float* partials = nullptr;
    std::atomic<int>* unjoined = nullptr;

    int panel_pieces() const { return ceil_div(panels, panel_step); }
    int row_pieces() const { return ceil_div(product.rows, row_step); }
    size_t piece_floats() const {
      return size_t{1} * product.weights->k_slices() * std::min(row_step, product.rows) *
             panel_step * kLanes;
    }
    // In the whole matrix's rows.
    Range outputs_of(int panel, int count) const {
      const int first = product.weights->first_row + panel * kLanes;
      return {first, first + count * kLanes};
    }
    uint64_t bytes() const {
      return product.weights->panel_bytes() * panels * product.weights->k_slices();
    }
    double cost() const;
  };
  struct Piece {
    int first_panel, panels, first_row, rows;
  };

  int share_out(int threads);
  void run_task(const Kernels& kernels, int task, int thread, bool eager);
  bool multiply_k_slice(const Kernels& kernels, const Job& job, int index, const Piece& piece,
                        int thread) const;
  void multiply(const Kernels& kernels, const PackedMatmul& product, int k_slice,
                const Piece& piece, Rows<float> output, int thread) const;
  void multiply_and_join(const Kernels& kernels, const PackedMatmul& product, const Piece& piece,
                         int thread) const;

  std::vector<Job> jobs_;
  EpilogueQueue epilogues_;
  std::vector<std::atomic<int>> unjoined_;
  Rows<const float*> float_inputs_;
  Rows<const QuantizedBlock*> quantized_inputs_;
  Rows<float*> outputs_;
  Rows<float> thread_partials_;
  float* shared_partials_;
  uint64_t bytes_read_ = 0;
  uint64_t multiply_adds_ = 0;
};

}  // namespace lockstep
