#include "checkpoint/gguf/gguf_file.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/error.h"
#include "base/integers.h"
#include "base/sizes.h"
#include "checkpoint/download.h"
#include "formats/ggml/ggml_types.h"

namespace lockstep {
namespace {

// A real header has 6 MB, 60 keys and half a million items in its arrays.
constexpr uint64_t kMaxGgufHeaderBytes = 64 * kMiB;
constexpr uint64_t kMaxGgufKeys = 1 << 16;
constexpr uint64_t kMaxGgufItems = 1 << 21;
constexpr uint64_t kMaxGgufNameBytes = 1024;
// So that no tensor's bytes, nor its end, can overflow.
constexpr uint64_t kMaxGgufValues = uint64_t{1} << 48;
constexpr int kDefaultAlignment = 32;
constexpr std::string_view kArchitectureKey = "general.architecture";

enum class GgufType : uint32_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kString,
  kArray,
  kU64,
  kI64,
  kF64
};

// Reads a header from front to back.
class HeaderReader {
 public:
  // Takes what comes before the keys.
  explicit HeaderReader(const File& file) : file_(file), size_(file.size()) {
    if (take<std::array<char, 4>>() != std::array{'G', 'G', 'U', 'F'}) {
      fail("{} is not a GGUF file: it does not start with those letters. Download it again.",
           file.path().string());
    }
    const auto version = take<uint32_t>();
    if (version != 2 && version != 3) {
      fail("{} is {}, which is not supported. Choose a little-endian file of GGUF version 3.",
           file.path().string(),
           version == 3U << 24 ? "big-endian" : fmt::format("of GGUF version {}", version));
    }
    tensor_count = count("tensors", kMaxGgufTensors);
    key_count = count("keys", kMaxGgufKeys);
  }

  uint64_t position() const { return position_; }

  template <typename T>
  T take() {
    T value{};
    read(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  std::string name() { return text("bytes in a name", kMaxGgufNameBytes); }

  Json value(std::string_view key) {
    const auto type = take<GgufType>();
    if (type != GgufType::kArray) return scalar(type, key);
    const auto item_type = take<GgufType>();
    const uint64_t items = count("items in " + safe_excerpt(key), items_left_);
    items_left_ -= items;
    Json array = Json::array();
    for (uint64_t i = 0; i < items; ++i) array.push_back(scalar(item_type, key));
    return array;
  }

  [[noreturn]] void damaged(std::string_view fault) const {
    fail("{} is damaged: {}. Download it again.", file_.path().string(), fault);
  }

  uint64_t tensor_count = 0;
  uint64_t key_count = 0;

 private:
  uint64_t count(std::string_view what, uint64_t most) {
    const auto claimed = take<uint64_t>();
    if (claimed > most)
      damaged(fmt::format("it claims {} {}, above the limit of {}", claimed, what, most));
    return claimed;
  }

  std::string text(std::string_view what, uint64_t most) {
    const uint64_t bytes = count(what, most);
    require(bytes);
    std::string result(bytes, '\0');
    read(result.data(), bytes);
    return result;
  }

  Json scalar(GgufType type, std::string_view key) {
    switch (type) {
      case GgufType::kU8:
        return take<uint8_t>();
      case GgufType::kI8:
        return take<int8_t>();
      case GgufType::kU16:
        return take<uint16_t>();
      case GgufType::kI16:
        return take<int16_t>();
      case GgufType::kU32:
        return take<uint32_t>();
      case GgufType::kI32:
        return take<int32_t>();
      case GgufType::kU64:
        return take<uint64_t>();
      case GgufType::kI64:
        return take<int64_t>();
      case GgufType::kF32:
        return take<float>();
      case GgufType::kF64:
        return take<double>();
      case GgufType::kBool:
        return take<uint8_t>() != 0;
      case GgufType::kString:
        return text("bytes in a string", kMaxGgufHeaderBytes);
      case GgufType::kArray:
        damaged(fmt::format("key {} is an array of arrays", safe_excerpt(key)));
    }
    damaged(fmt::format("key {} has the unknown type {}", safe_excerpt(key),
                        static_cast<uint32_t>(type)));
  }

  void require(uint64_t bytes) const {
    if (bytes > size_ - position_) {
      fail("{} is truncated: it ends within its header, at byte {}. Download it again.",
           file_.path().string(), size_);
    }
    if (position_ + bytes > kMaxGgufHeaderBytes)
      damaged(fmt::format("its header is above the limit of {}", format_size(kMaxGgufHeaderBytes)));
  }

  void read(char* out, uint64_t bytes) {
    require(bytes);
    while (bytes > 0) {
      if (used_ == buffer_.size()) {
        buffer_.resize(std::min<uint64_t>(64 << 10, size_ - position_));
        file_.read(position_, buffer_);
        used_ = 0;
      }
      const size_t step = std::min<uint64_t>(bytes, buffer_.size() - used_);
      std::memcpy(out, &buffer_[used_], step);
      out += step;
      bytes -= step;
      used_ += step;
      position_ += step;
    }
  }

  const File& file_;
  uint64_t size_;
  uint64_t position_ = 0;
  uint64_t items_left_ = kMaxGgufItems;
  std::vector<std::byte> buffer_;
  size_t used_ = 0;
};

// Its offset still counts from the start of the data.
GgufTensor read_tensor_entry(HeaderReader& reader, uint64_t alignment) {
  GgufTensor tensor;
  tensor.name = reader.name();
  const auto damaged = [&](std::string_view fault) {
    reader.damaged(fmt::format("tensor {} {}", safe_excerpt(tensor.name), fault));
  };
  const auto rank = reader.take<uint32_t>();
  if (rank > tensor.sizes.size()) damaged(fmt::format("claims {} dimensions", rank));
  uint64_t values = 1;
  for (uint32_t i = 0; i < rank; ++i) {
    const uint64_t size = tensor.sizes[i] = reader.take<uint64_t>();
    if (size == 0 || size > kMaxGgufValues / values)
      damaged(fmt::format("claims a dimension of {}", size));
    values *= size;
  }
  tensor.type_id = reader.take<uint32_t>();
  tensor.type = find_ggml_type(tensor.type_id);
  tensor.offset = reader.take<uint64_t>();
  if (tensor.offset > kMaxGgufValues || tensor.offset % alignment != 0) {
    damaged(fmt::format("claims the offset {}, with an alignment of {}", tensor.offset, alignment));
  }
  if (tensor.type == nullptr) return tensor;
  if (tensor.sizes[0] % tensor.type->block_cols != 0) {
    damaged(fmt::format("has rows of {}, which are not whole blocks of {}", tensor.sizes[0],
                        tensor.type->name));
  }
  tensor.bytes = values / tensor.type->block_cols * tensor.type->block_bytes;
  return tensor;
}

}  // namespace

std::string safe_excerpt(std::string_view text) {
  constexpr size_t kLongest = 80;
  std::string result(text.substr(0, kLongest));
  std::ranges::replace_if(
      result, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return text.size() > kLongest ? result + "..." : result;
}

std::string GgufTensor::located() const {
  return fmt::format("{}: tensor {}", file->path().string(), safe_excerpt(name));
}

Settings GgufFile::settings() const {
  static const KeyNames kNames = {{}, kGgufFix};
  return {*keys, file->path().string(), "", &kNames};
}

std::string GgufFile::architecture() const {
  return settings().has(kArchitectureKey) ? settings().text(kArchitectureKey) : "";
}

GgufFile read_gguf(const std::filesystem::path& path) {
  const auto keys = std::make_shared<Json>(Json::object());
  GgufFile gguf = {std::make_shared<File>(open_gguf_download(path)), keys, {}};
  HeaderReader reader(*gguf.file);
  for (uint64_t i = 0; i < reader.key_count; ++i) {
    const std::string key = reader.name();
    if (!keys->emplace(key, reader.value(key)).second)
      reader.damaged(fmt::format("it has key {} twice", safe_excerpt(key)));
  }
  const Settings settings = gguf.settings();
  const uint64_t alignment = settings.integer("general.alignment", 1, 1 << 30, kDefaultAlignment);
  if (!std::has_single_bit(alignment)) settings.invalid("general.alignment", "a power of two");

  for (uint64_t i = 0; i < reader.tensor_count; ++i) {
    const GgufTensor tensor = read_tensor_entry(reader, alignment);
    if (!gguf.tensors.emplace(tensor.name, tensor).second)
      reader.damaged(fmt::format("it has tensor {} twice", safe_excerpt(tensor.name)));
  }
  for (auto& entry : gguf.tensors) {
    entry.second.file = gguf.file;
    entry.second.offset += round_up(reader.position(), alignment);
  }
  return gguf;
}

std::string read_gguf_architecture(const std::filesystem::path& path) {
  const File file = open_gguf_download(path);
  HeaderReader reader(file);
  for (uint64_t i = 0; i < reader.key_count; ++i) {
    const std::string key = reader.name();
    const Json value = reader.value(key);
    if (key == kArchitectureKey && value.is_string()) return value.get<std::string>();
  }
  return "";
}

void check_gguf_data(const GgufFile& gguf) {
  std::vector<const GgufTensor*> in_order;
  in_order.reserve(gguf.tensors.size());
  for (const auto& entry : gguf.tensors) in_order.push_back(&entry.second);
  std::ranges::sort(in_order, {}, &GgufTensor::offset);
  const GgufTensor* last = nullptr;
  for (const GgufTensor* tensor : in_order) {
    if (last != nullptr && tensor->offset < last->offset + last->bytes) {
      fail(
          "{} overlaps tensor {}. The file is damaged, or is for a fork of llama.cpp in which "
          "type {} is another. {}",
          last->located(), safe_excerpt(tensor->name), last->type_id, kGgufFix);
    }
    last = tensor;
  }
  if (last != nullptr && last->offset + last->bytes > gguf.file->size()) {
    fail("{} is truncated: it has {} bytes, but tensor {} ends at byte {}. Finish the download.",
         gguf.file->path().string(), gguf.file->size(), safe_excerpt(last->name),
         last->offset + last->bytes);
  }
}

}  // namespace lockstep
