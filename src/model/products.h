#pragma once

#include <climits>
#include <vector>

#include "kernels/machine.h"
#include "kernels/matrix.h"
#include "model/rows.h"
#include "parallel/split.h"

namespace lockstep {

// output[r] = weights . input[r] for r below `rows`, or input[gather[r]] with a list.
struct Product {
  const Matrix* weights;
  Activations input;
  Rows<float> output;
  int rows;
  const int32_t* gather = nullptr;
  // The only outputs wanted, in whole panels. Like `output`, it counts in the whole matrix's rows.
  Range outputs = {0, INT_MAX};
};

// Adds `count` runs of `size` floats in a pairwise tree, and leaves the sum in the first.
void add_in_tree(const Kernels& kernels, float* partials, int count, int size);

// Runs several products in one pass of the thread pool. It shares them out by panels, by rows and
// at seams, in whatever way fills the threads; none of these changes a bit.
class Products {
 public:
  Products(Scratch& scratch, int max_products, int max_segments);

  void add(const Product& product);
  void run(const Machine& machine);
  void run(const Machine& machine, const Product& product) {
    add(product);
    run(machine);
  }

  // The weight bytes and the multiply-adds of all products so far.
  uint64_t bytes_read() const { return bytes_read_; }
  uint64_t multiply_adds() const { return multiply_adds_; }

 private:
  struct Job {
    Product product;
    int first_panel = 0;
    int panels = 0;
    uint64_t multiply_adds = 0;
    int first_task = 0;
    int panel_step = 0;
    int row_step = 0;
    float* partials = nullptr;  // [segment, row, col] when each segment is a task of its own

    int panel_pieces() const { return ceil_div(panels, panel_step); }
    int row_pieces() const { return ceil_div(product.rows, row_step); }
    int cols() const { return panels * kLanes; }
    uint64_t bytes() const {
      return product.weights->panel_bytes() * panels * product.weights->segments();
    }
    double cost() const;
  };
  struct Piece {
    int first_panel, panels, first_row, rows;
  };

  int share_out(int threads);
  void run_task(const Kernels& kernels, int task, int thread) const;
  void multiply(const Kernels& kernels, const Product& product, int segment, const Piece& piece,
                Rows<float> output, int thread) const;
  void multiply_and_join(const Kernels& kernels, const Product& product, const Piece& piece,
                         int thread) const;

  std::vector<Job> jobs_;
  Rows<const float*> float_inputs_;
  Rows<const QuantizedBlock*> quantized_inputs_;
  Rows<float*> outputs_;
  Rows<float> thread_partials_;
  float* shared_partials_;
  uint64_t bytes_read_ = 0;
  uint64_t multiply_adds_ = 0;
};

}  // namespace lockstep
