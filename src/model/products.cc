#include "model/products.h"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

constexpr int kTasksPerThread = 16;
constexpr double kLeastTaskCost = 32 << 10;  // in bytes of weights; less is not worth a hand-over
constexpr int kPanelGroup = 4;               // the widest tile of any kernel
constexpr int kLeastTaskRows = 12;
constexpr int kMostTaskRows = 528;
constexpr int kJoinRows = 48;
constexpr size_t kJoinFloats = kJoinRows * kPanelGroup * kLanes;  // of each segment, on each thread
constexpr size_t kSharedPartials = 1 << 18;

bool takes_quantized(const Product& product) {
  const WeightFormat format = product.weights->format;
  return product.input.blocks.data != nullptr &&
         (format == WeightFormat::kInt8 || format == WeightFormat::kFp4);
}

// `partials` is [segment, row, col].
void join_partials(const Kernels& kernels, float* partials, int segments, int rows, int cols,
                   Rows<float> output) {
  add_in_tree(kernels, partials, segments, rows * cols);
  for (int row = 0; row < rows; ++row) std::copy_n(partials + row * cols, cols, output[row]);
}

// Where the outputs of a panel go.
Rows<float> output_of(const Product& product, int row, int panel) {
  return product.output.from(row, product.weights->first_row + panel * kLanes);
}

}  // namespace

// A rough time, in bytes: reading the weights, then arithmetic for each row.
double Products::Job::cost() const {
  const double per_row = takes_quantized(product) ? 0.08 : 0.16;
  return static_cast<double>(bytes()) * (1 + per_row * product.rows);
}

void add_in_tree(const Kernels& kernels, float* partials, int count, int size) {
  for (int step = 1; step < count; step *= 2) {
    for (int left = 0; left + step < count; left += 2 * step) {
      float* sum = partials + size_t{1} * left * size;
      kernels.add(sum, sum + size_t{1} * step * size, size, sum);
    }
  }
}

Products::Products(Scratch& scratch, int max_products, int max_segments) {
  jobs_.reserve(max_products);
  float_inputs_ = scratch.per_thread<const float*>(kMostTaskRows);
  quantized_inputs_ = scratch.per_thread<const QuantizedBlock*>(kMostTaskRows);
  outputs_ = scratch.per_thread<float*>(kMostTaskRows);
  thread_partials_ = scratch.per_thread<float>(kJoinFloats * max_segments);
  shared_partials_ = scratch.arena().take<float>(kSharedPartials);
}

void Products::add(const Product& product) {
  const Matrix& weights = *product.weights;
  const Range outputs =
      product.outputs & Range{weights.first_row, weights.first_row + weights.rows};
  if (product.rows == 0 || outputs.size() == 0) return;
  jobs_.push_back(
      {product, (outputs.begin - weights.first_row) / kLanes, ceil_div(outputs.size(), kLanes)});
  jobs_.back().multiply_adds = uint64_t{1} * outputs.size() * weights.cols * product.rows;
}

int Products::share_out(int threads) {
  double total = 0;
  for (const Job& job : jobs_) total += job.cost();
  const double task_cost = std::max(kLeastTaskCost, total / (threads * kTasksPerThread));

  int tasks = 0;
  size_t partials = 0;
  for (Job& job : jobs_) {
    const Matrix& weights = *job.product.weights;
    const int rows = job.product.rows;
    const int wanted = threads == 1 ? 1 : 1 + static_cast<int>(job.cost() / task_cost);
    job.panel_step = round_up(ceil_div(job.panels, wanted), kPanelGroup);
    const int row_pieces = wanted / job.panel_pieces();
    job.row_step = std::min(round_up(ceil_div(rows, row_pieces), kLeastTaskRows), kMostTaskRows);
    int pieces = job.panel_pieces() * job.row_pieces();

    const size_t floats = size_t{1} * weights.segments() * rows * job.cols();
    if (weights.segments() > 1 && 2 * pieces <= wanted && pieces < 2 * threads &&
        partials + floats <= kSharedPartials) {
      job.partials = shared_partials_ + std::exchange(partials, partials + floats);
      pieces *= weights.segments();
    }
    job.first_task = std::exchange(tasks, tasks + pieces);
  }
  return tasks;
}

void Products::run(const Machine& machine) {
  machine.pool.run(share_out(machine.pool.threads()),
                   [&](int task, int thread) { run_task(machine.kernels, task, thread); });
  for (const Job& job : jobs_) {
    bytes_read_ += job.bytes();
    multiply_adds_ += job.multiply_adds;
    machine.pool.add_work(job.bytes(), job.multiply_adds);
    if (job.partials == nullptr) continue;
    join_partials(machine.kernels, job.partials, job.product.weights->segments(), job.product.rows,
                  job.cols(), output_of(job.product, 0, job.first_panel));
  }
  jobs_.clear();
}

void Products::run_task(const Kernels& kernels, int task, int thread) const {
  const Job& job = *std::prev(std::ranges::upper_bound(jobs_, task, {}, &Job::first_task));
  const Product& product = job.product;
  const int index = task - job.first_task;
  Piece piece{};
  const int skipped = index % job.panel_pieces() * job.panel_step;
  piece.first_panel = job.first_panel + skipped;
  piece.panels = std::min(job.panel_step, job.panels - skipped);
  piece.first_row = index / job.panel_pieces() % job.row_pieces() * job.row_step;
  piece.rows = std::min(job.row_step, product.rows - piece.first_row);

  if (job.partials != nullptr) {
    const int segment = index / (job.panel_pieces() * job.row_pieces());
    const Rows<float> partials = {job.partials, static_cast<size_t>(job.cols())};
    multiply(kernels, product, segment, piece,
             partials.from(segment * product.rows + piece.first_row, skipped * kLanes), thread);
  } else if (product.weights->segments() > 1) {
    multiply_and_join(kernels, product, piece, thread);
  } else {
    multiply(kernels, product, 0, piece, output_of(product, piece.first_row, piece.first_panel),
             thread);
  }
}

// `output` starts at the piece's first row and column.
void Products::multiply(const Kernels& kernels, const Product& product, int segment,
                        const Piece& piece, Rows<float> output, int thread) const {
  const Matrix& weights = *product.weights;
  const bool quantized = takes_quantized(product);
  for (int i = 0; i < piece.rows; ++i) {
    const int row =
        product.gather != nullptr ? product.gather[piece.first_row + i] : piece.first_row + i;
    if (quantized) {
      quantized_inputs_[thread][i] = product.input.blocks[row] + segment * weights.segment_blocks();
    } else {
      float_inputs_[thread][i] = product.input.values[row] + segment * weights.segment_cols;
    }
    outputs_[thread][i] = output[i];
  }
  const PanelRange range = weights.range(segment, piece.first_panel, piece.panels);
  if (quantized) {
    kernels.multiply_quantized(range, quantized_inputs_[thread], outputs_[thread], piece.rows);
  } else {
    kernels.multiply_float(range, float_inputs_[thread], outputs_[thread], piece.rows);
  }
}

// All segments on one thread, in parts whose partial sums stay in its cache.
void Products::multiply_and_join(const Kernels& kernels, const Product& product, const Piece& piece,
                                 int thread) const {
  const int segments = product.weights->segments();
  const int panel_step = kJoinRows / std::min(kJoinRows, piece.rows) * kPanelGroup;
  for (int panel = 0; panel < piece.panels; panel += panel_step) {
    for (int row = 0; row < piece.rows; row += kJoinRows) {
      const Piece part = {piece.first_panel + panel, std::min(panel_step, piece.panels - panel),
                          piece.first_row + row, std::min(kJoinRows, piece.rows - row)};
      const int cols = part.panels * kLanes;
      const Rows<float> partials = {thread_partials_[thread], static_cast<size_t>(cols)};
      for (int segment = 0; segment < segments; ++segment) {
        multiply(kernels, product, segment, part, partials.from(segment * part.rows), thread);
      }
      join_partials(kernels, partials.data, segments, part.rows, cols,
                    output_of(product, part.first_row, part.first_panel));
    }
  }
}

}  // namespace lockstep
