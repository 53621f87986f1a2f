#include "backend/cpu/cpu_weights.h"

#include <algorithm>
#include <utility>

#include "formats/stored_row.h"

namespace lockstep {
namespace {

std::vector<std::string> layer_prefixes(const Config& config) {
  std::vector<std::string> prefixes(config.layers + config.drafter_blocks);
  for (size_t i = 0; i < prefixes.size(); ++i)
    prefixes[i] = layer_prefix(config, static_cast<int>(i));
  return prefixes;
}

Matrix rows_of(Matrix matrix, Range rows) {
  matrix.first_row = rows.begin;
  matrix.rows = rows.size();
  return matrix;
}

// Every expert is split over all ranks, so that any token's experts load them evenly.
void trim_expert(const Sharding& sharding, Expert& expert) {
  expert.gate = rows_of(expert.gate, sharding.expert_width.of(sharding.place));
  expert.up = rows_of(expert.up, sharding.expert_width.of(sharding.place));
  expert.down = rows_of(expert.down, Sharding::outputs(expert.down.rows).of(sharding.place));
}

// Returns its index.
template <typename T>
int append(std::vector<T>& list, T item) {
  list.push_back(std::move(item));
  return static_cast<int>(list.size()) - 1;
}

}  // namespace

void Embedding::read(const Kernels& kernels, int32_t token, float* out) const {
  const std::byte* row = data + token * row_stride;
  if (format == WeightFormat::kBf16) {
    kernels.widen_bf16(reinterpret_cast<const uint16_t*>(row), width, out);
  } else {
    decode_stored_row(format, row, width, out);
  }
}

CpuWeights::CpuWeights(const Checkpoint& checkpoint, Config config_in_use,
                       Precision weights_precision, Arena& arena, const Place& own)
    : config(std::move(config_in_use)),
      precision(weights_precision),
      sharding(config, own),
      experts(checkpoint, layer_prefixes(config), precision,
              [this](Expert& expert) { trim_expert(sharding, expert); }),
      checkpoint_(checkpoint),
      arena_(arena) {}

void CpuWeights::load(int expert_slots, const CpuContext& context, const Progress& progress) {
  experts.allocate(expert_slots, arena_, packer_);
  packer_.run(context, progress);
}

Matrix CpuWeights::place(const StoredMatrix& stored, Matrix packed, int first_col) {
  packed.data = arena_.take<std::byte>(packed.bytes());
  packer_.add(stored, packed, first_col);
  matrix_bytes_ += packed.bytes();
  return packed;
}

std::vector<Matrix> CpuWeights::place_own(const StoredMatrix& stored, Matrix whole,
                                          Use::Shard shard) {
  const Range groups = sharding.groups.of(sharding.place);
  const int width = config.output_rank;
  std::vector<Matrix> parts;
  switch (shard) {
    case Use::kWhole:
      parts.push_back(place(stored, whole));
      break;
    case Use::kOutputs:
      parts.push_back(
          place(stored, rows_of(whole, Sharding::outputs(whole.rows).of(sharding.place))));
      break;
    case Use::kExpertWidth:
      parts.push_back(place(stored, rows_of(whole, sharding.expert_width.of(sharding.place))));
      break;
    case Use::kGroups:
      for (int group = groups.begin; group < groups.end; ++group)
        parts.push_back(place(stored, rows_of(whole, {group * width, (group + 1) * width})));
      break;
    case Use::kGroupInputs:
      whole.cols = sharding.subtree_groups * width;
      for (int group = groups.begin; group < groups.end; group += sharding.subtree_groups)
        parts.push_back(place(stored, whole, group * width));
      break;
  }
  return parts;
}

Weight CpuWeights::matrix(const std::string& name, Use use) {
  const StoredMatrix stored = checkpoint_.matrix(name);
  const int slice = use.shard == Use::kGroupInputs ? config.output_rank : use.k_slice_cols;
  const Matrix whole =
      use.keep_float ? float_shape(stored, slice) : packed_shape(stored, precision, slice);
  return {append(matrices_, {use.shard, place_own(stored, whole, use.shard)})};
}

const float* CpuWeights::host_vector(const std::string& name) {
  const StoredFloats stored = checkpoint_.floats(name);
  auto* values = arena_.take<float>(stored.count);
  if (stored.values.file != nullptr) {
    packer_.add_floats(stored, values);
  } else if (values != nullptr) {
    std::fill_n(values, stored.count, 1.0F);
  }
  return values;
}

Vector CpuWeights::vector(const std::string& name) { return {append(vectors_, host_vector(name))}; }

Table CpuWeights::table(const std::string& name) {
  const StoredMatrix stored = checkpoint_.table(name);
  const Embedding made = {arena_.take<std::byte>(stored.whole().bytes), stored.cols, stored.format,
                          stored.values.row_stride};
  packer_.add_copy(stored, made.data);
  return {append(tables_, made)};
}

Rope CpuWeights::rope(const Rotary& rotary) { return {append(ropes_, rotary)}; }

}  // namespace lockstep
