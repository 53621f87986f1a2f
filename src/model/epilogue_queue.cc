#include "model/epilogue_queue.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace lockstep {
namespace {

constexpr int kPatchesPerThread = 4;

}  // namespace

Range Sequels::Sequel::units_of(Range cols) const {
  cols = cols & whole.cols;
  return cols.size() == 0 ? Range{} : Range{cols.begin / unit, ceil_div(cols.end, unit)};
}

Sequels::Sequels(int max_sequels, int max_units) : unwritten_(max_units) {
  sequels_.reserve(max_sequels);
}

int Sequels::used_counters() const {
  return sequels_.empty() ? 0 : sequels_.back().first_counter + sequels_.back().units().size();
}

int Sequels::add(Patch whole, int unit, PatchWork work) {
  sequels_.push_back({whole, unit, work, used_counters()});
  if (used_counters() > std::ssize(unwritten_)) throw std::logic_error("too many units of sequels");
  for (int i = sequels_.back().first_counter, end = used_counters(); i < end; ++i)
    unwritten_[i].store(0, std::memory_order_relaxed);
  return count() - 1;
}

void Sequels::expect(int number, Range cols, int times) {
  const Sequel& sequel = sequels_[number];
  const Range units = sequel.units_of(cols);
  for (int i = units.begin; i < units.end; ++i) {
    std::atomic<int>& unwritten = unwritten_[sequel.counter_of(i)];
    const int more = times * (sequel.cols_of({i, i + 1}) & cols).size();
    unwritten.store(unwritten.load(std::memory_order_relaxed) + more, std::memory_order_relaxed);
  }
}

bool Sequels::can_be_eager() const {
  const auto small = [](const Sequel& each) { return each.whole.rows.size() <= kPatchRows; };
  return std::ranges::all_of(sequels_, small) &&
         std::all_of(unwritten_.begin(), unwritten_.begin() + used_counters(),
                     [](const std::atomic<int>& unwritten) { return unwritten > 0; });
}

void Sequels::arrive(int number, Range cols) {
  const Sequel& sequel = sequels_[number];
  const Range units = sequel.units_of(cols);
  for (int i = units.begin; i < units.end; ++i) {
    const Range unit = sequel.cols_of({i, i + 1});
    if ((unwritten_[sequel.counter_of(i)] -= (unit & cols).size()) == 0)
      sequel.work({sequel.whole.rows, unit});
  }
}

void Sequels::run(ThreadPool& pool) {
  int row_pieces = 0;
  for (const Sequel& sequel : sequels_)
    row_pieces += ceil_div(sequel.whole.rows.size(), kPatchRows);
  const int wanted = ceil_div(kPatchesPerThread * pool.threads(), std::max(1, row_pieces));
  int tasks = 0;
  for (Sequel& sequel : sequels_) {
    sequel.col_pieces = std::min(wanted, sequel.units().size());
    const int pieces = sequel.col_pieces * ceil_div(sequel.whole.rows.size(), kPatchRows);
    sequel.first_task = std::exchange(tasks, tasks + pieces);
  }
  pool.run(tasks, [&](int task, int /*thread*/) {
    const Sequel& sequel =
        *std::prev(std::ranges::upper_bound(sequels_, task, {}, &Sequel::first_task));
    const int index = task - sequel.first_task;
    const int row = sequel.whole.rows.begin + index / sequel.col_pieces * kPatchRows;
    const Range units = sequel.units();
    const Range own = Split::divided(units.size()).of(index % sequel.col_pieces, sequel.col_pieces);
    for (int i = units.begin + own.begin; i < units.begin + own.end; ++i)
      sequel.work({Range{row, row + kPatchRows} & sequel.whole.rows, sequel.cols_of({i, i + 1})});
  });
  clear();
}

}  // namespace lockstep
