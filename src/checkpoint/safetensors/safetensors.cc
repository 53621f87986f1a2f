#include "checkpoint/safetensors/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/integers.h"
#include "base/json.h"
#include "checkpoint/download.h"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are read without swapping");

// A file is the header's length, the header, then the tensors with no gap between them.
constexpr uint64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

struct TypeInfo {
  std::string_view name;
  DType type;
  uint64_t bits;
};

constexpr auto kTypes = std::to_array<TypeInfo>({
    {"I8", DType::kI8, 8},
    {"F8_E8M0", DType::kE8m0, 8},
    {"F8_E4M3", DType::kE4m3, 8},
    {"BF16", DType::kBf16, 16},
    {"F32", DType::kF32, 32},
    {"I32", DType::kI32, 32},
    {"I64", DType::kI64, 64},
    {"BOOL", DType::kOther, 8},
    {"U8", DType::kOther, 8},
    {"F4", DType::kOther, 4},
    {"F6_E2M3", DType::kOther, 6},
    {"F6_E3M2", DType::kOther, 6},
    {"F8_E5M2", DType::kOther, 8},
    {"F16", DType::kOther, 16},
    {"I16", DType::kOther, 16},
    {"U16", DType::kOther, 16},
    {"U32", DType::kOther, 32},
    {"U64", DType::kOther, 64},
    {"F64", DType::kOther, 64},
    {"C64", DType::kOther, 64},
    {"F8_E4M3FNUZ", DType::kOther, 8},
    {"F8_E5M2FNUZ", DType::kOther, 8},
});

const TypeInfo& info_of(DType type) { return *std::ranges::find(kTypes, type, &TypeInfo::type); }

[[noreturn]] void damaged(const Tensor& tensor, std::string_view fault) {
  fail("{} has a damaged header: tensor {} {}. Download the file again.",
       tensor.file->path().string(), tensor.name, fault);
}

std::string read_header(const File& file) {
  const std::string path = file.path().string();
  const uint64_t size = file.size();
  if (size < kLengthBytes) fail("{} is truncated: it has {} bytes. Download it again.", path, size);
  uint64_t length = 0;
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length == 0) {
    fail("{} starts with zeros, as an unfinished download does. Download it again.", path);
  }
  if (length > kMaxHeaderBytes) {
    fail("{} is not a safetensors file: it claims a header of {} bytes. Download it again.", path,
         length);
  }
  if (length > size - kLengthBytes) {
    fail("{} is truncated: it has {} bytes, and its header alone needs {}. Download it again.",
         path, size, kLengthBytes + length);
  }
  std::string header(length, '\0');
  file.read(kLengthBytes, std::as_writable_bytes(std::span(header)));
  return header;
}

// Each result is below 2^63, so that adding the header's length cannot wrap.
std::vector<int64_t> read_counts(const Json& entry, const char* key, const Tensor& tensor) {
  const auto is_count = [](const Json& item) {
    return item.is_number_unsigned() && item.get<uint64_t>() <= std::numeric_limits<int64_t>::max();
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_count)) {
    damaged(tensor, fmt::format("has no valid {}", key));
  }
  return list->get<std::vector<int64_t>>();
}

const TypeInfo& read_type(const Json& entry, const Tensor& tensor) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) damaged(tensor, "has no valid dtype");
  const std::string_view name = dtype->get_ref<const std::string&>();
  const auto* info = std::ranges::find(kTypes, name, &TypeInfo::name);
  if (info == kTypes.end()) damaged(tensor, fmt::format("has the unknown dtype {}", name));
  return *info;
}

void read_entry(const Json& entry, uint64_t data_start, Tensor& tensor) {
  const TypeInfo& info = read_type(entry, tensor);
  tensor.type = info.type;
  tensor.declared_type = info.name;
  tensor.shape = read_counts(entry, "shape", tensor);
  const std::vector<int64_t> range = read_counts(entry, "data_offsets", tensor);
  if (range.size() != 2 || range[0] > range[1]) damaged(tensor, "has no valid data_offsets");
  tensor.offset = data_start + range[0];
  tensor.bytes = range[1] - range[0];

  uint64_t bits = info.bits;
  for (const int64_t side : tensor.shape) {
    if (__builtin_mul_overflow(bits, side, &bits)) damaged(tensor, "has an impossibly large shape");
  }
  if (bits % 8 != 0 || bits / 8 != tensor.bytes) {
    damaged(tensor, fmt::format("spans {} bytes, but {} {} takes {}", tensor.bytes, info.name,
                                format_shape(tensor.shape), bits / 8));
  }
}

void check_tensors_fill_file(const TensorMap& tensors, const File& file, uint64_t data_start) {
  std::vector<const Tensor*> in_order;
  in_order.reserve(tensors.size());
  for (const auto& entry : tensors) in_order.push_back(&entry.second);
  std::ranges::sort(in_order, {}, [](const Tensor* t) { return std::pair(t->offset, t->bytes); });

  uint64_t end = data_start;
  std::string_view previous;
  for (const Tensor* tensor : in_order) {
    if (tensor->offset < end) damaged(*tensor, fmt::format("overlaps {}", previous));
    if (tensor->offset > end) {
      damaged(*tensor, fmt::format("follows a gap of {} bytes", tensor->offset - end));
    }
    end += tensor->bytes;
    previous = tensor->name;
  }
  if (const uint64_t size = file.size(); size != end) {
    fail("{} is {}: it has {} bytes, and its header describes {}. Download it again.",
         file.path().string(), size < end ? "truncated" : "too long", size, end);
  }
}

template <typename Element>
std::vector<Element> read_all(const Tensor& tensor) {
  std::vector<Element> elements(tensor.bytes / sizeof(Element));
  tensor.read(0, std::as_writable_bytes(std::span(elements)));
  return elements;
}

[[noreturn]] void wrong_type(const Tensor& tensor, std::string_view needed) {
  fail("{}: tensor {} has type {}, but must be {}. Check that it is the right file.",
       tensor.file->path().string(), tensor.name, tensor.declared_type, needed);
}

}  // namespace

std::string_view type_name(DType type) {
  return type == DType::kOther ? "another type" : info_of(type).name;
}

std::string format_shape(std::span<const int64_t> shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

uint64_t tensor_bytes(DType type, std::span<const int64_t> shape) {
  uint64_t bytes = info_of(type).bits / 8;
  for (const int64_t side : shape) bytes *= side;
  return bytes;
}

void Tensor::read(uint64_t from, std::span<std::byte> out) const {
  if (from > bytes || out.size() > bytes - from) {
    fail("{}: cannot read {} bytes at byte {} of tensor {}, which has {}.", file->path().string(),
         out.size(), from, name, bytes);
  }
  file->read_unchanged(offset + from, out);
}

std::vector<float> Tensor::read_floats() const {
  if (type == DType::kF32) return read_all<float>(*this);
  if (type != DType::kBf16) wrong_type(*this, "F32 or BF16");
  const std::vector<uint16_t> halves = read_all<uint16_t>(*this);
  std::vector<float> values(halves.size());
  std::ranges::transform(halves, values.begin(),
                         [](uint32_t half) { return std::bit_cast<float>(half << 16); });
  return values;
}

std::vector<int64_t> Tensor::read_integers() const {
  if (type == DType::kI64) return read_all<int64_t>(*this);
  if (type != DType::kI32) wrong_type(*this, "I32 or I64");
  const std::vector<int32_t> narrow = read_all<int32_t>(*this);
  return {narrow.begin(), narrow.end()};
}

TensorMap read_safetensors(const std::filesystem::path& path) {
  const auto file = std::make_shared<const File>(open_download(path));
  const std::string text = read_header(*file);
  const uint64_t data_start = kLengthBytes + text.size();
  const Json header = parse_json(text, fmt::format("the header of {}", path.string()));
  if (!header.is_object()) {
    fail("{} has a damaged header: it is not a JSON object. Download the file again.",
         path.string());
  }

  TensorMap tensors;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") continue;
    Tensor& tensor = tensors.try_emplace(tensors.end(), name)->second;
    tensor.name = name;
    tensor.file = file;
    read_entry(entry, data_start, tensor);
  }
  check_tensors_fill_file(tensors, *file, data_start);
  return tensors;
}

std::vector<Tensor> create_safetensors(const std::filesystem::path& path,
                                       std::vector<Tensor> tensors) {
  std::string header = "{";
  uint64_t end = 0;
  for (Tensor& tensor : tensors) {
    if (tensor.type == DType::kOther)
      fail("{}: tensor {} has no type.", path.string(), tensor.name);
    tensor.declared_type = type_name(tensor.type);
    tensor.offset = end;
    tensor.bytes = tensor_bytes(tensor.type, tensor.shape);
    end += tensor.bytes;
    header += fmt::format(R"({}{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                          header.size() > 1 ? "," : "", Json(tensor.name).dump(),
                          tensor.declared_type, fmt::join(tensor.shape, ","), tensor.offset, end);
  }
  header += '}';
  header.resize(round_up(header.size(), 8), ' ');

  const auto file = std::make_shared<const File>(File::create(path));
  const uint64_t length = header.size();
  file->write(0, std::as_bytes(std::span(&length, 1)));
  file->write(kLengthBytes, std::as_bytes(std::span(header)));
  file->resize(kLengthBytes + length + end);
  for (Tensor& tensor : tensors) {
    tensor.file = file;
    tensor.offset += kLengthBytes + length;
  }
  return tensors;
}

}  // namespace lockstep
