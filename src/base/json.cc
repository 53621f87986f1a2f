#include "base/json.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/error.h"
#include "base/file.h"

namespace lockstep {
namespace {

// Names what people most often have in place of JSON.
void check_kind(std::string_view text, std::string_view source) {
  const bool has_nul = text.find('\0') != std::string_view::npos;
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") ||
      (text.size() >= 4 && (text[0] == 0) != (text[1] == 0) && (text[0] == 0) == (text[2] == 0) &&
       (text[1] == 0) == (text[3] == 0))) {
    fail("{} is in UTF-16; save it as UTF-8", source);
  }
  // The parser would take a NUL for the end of the text.
  if (has_nul) fail("{} is not valid JSON: it holds NUL bytes, so it is binary or damaged", source);

  text = without_byte_order_mark(text);
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) {
    fail("{} is empty; if it was downloaded, download it again", source);
  }
  if (text.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the file itself; run `git lfs pull`", source);
  }
  if (text[first] == '<') {
    fail("{} is an HTML page, not JSON; download the raw file in its place", source);
  }
}

// Copying and printing a value recurse, so depth is limited. The parser's own way to watch it, a
// callback, takes quadratic time.
void check_depth(std::string_view text, std::string_view source) {
  int depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++at;
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxJsonDepth) {
        fail("{} is nested more than {} levels deep at byte {}; flatten it", source, kMaxJsonDepth,
             at);
      }
    } else if ((c == ']' || c == '}') && depth > 0) {
      --depth;
    }
  }
}

// The parser's message quotes its input, which may be huge or invalid UTF-8.
[[noreturn]] void refuse_syntax(std::string_view source, std::string_view message) {
  constexpr size_t kMaxLength = 200;
  message.remove_prefix(message.find("] ") + 2);
  const size_t length = std::min(message.find("; last read"), kMaxLength);
  fail("{} is not valid JSON: {}", source, message.substr(0, length));
}

// The UTF-16 unit that an escape at `at` stands for, or 0.
unsigned escaped_unit(std::string_view text, size_t at) {
  if (at + 6 > text.size() || text.substr(at, 2) != "\\u") return 0;
  unsigned unit = 0;
  std::from_chars(text.data() + at + 2, text.data() + at + 6, unit, 16);
  return unit;
}

std::string replace_lone_surrogates(std::string text) {
  const auto is_high = [](unsigned unit) { return (unit & 0xFC00) == 0xD800; };
  const auto is_low = [](unsigned unit) { return (unit & 0xFC00) == 0xDC00; };
  for (size_t at = text.find('\\'); at != std::string::npos; at = text.find('\\', at + 2)) {
    const unsigned unit = escaped_unit(text, at);
    if (is_high(unit) && is_low(escaped_unit(text, at + 6))) {
      at += 6;
    } else if (is_high(unit) || is_low(unit)) {
      text.replace(at + 2, 4, "fffd");
    }
  }
  return text;
}

// Receives the parser's events. The library's own builder searches an object for every new key.
class OrderedBuilder {
 public:
  explicit OrderedBuilder(std::string_view source) : source_(source), open_(1) {}

  OrderedJson take() { return std::move(open_.front().values.front()); }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& text) {
    if (text.find_first_not_of("-0123456789") != std::string::npos) return add(value);
    return add(OrderedJson::binary(std::vector<uint8_t>(text.begin(), text.end())));
  }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(OrderedJson::binary_t& value) { return add(std::move(value)); }

  bool start_array(size_t /*size*/) { return open(); }
  bool end_array() { return add(std::move(close().values)); }

  bool start_object(size_t /*size*/) { return open(); }
  bool key(std::string& name) {
    open_.back().keys.push_back(std::move(name));
    return true;
  }
  bool end_object() {
    Container members = close();
    OrderedJson::object_t object;
    object.reserve(members.keys.size());
    std::unordered_map<std::string_view, OrderedJson*> seen(members.keys.size());
    for (size_t i = 0; i < members.keys.size(); ++i) {
      OrderedJson*& value = seen[members.keys[i]];
      if (value == nullptr) value = &object.emplace_back(members.keys[i], nullptr).second;
      *value = std::move(members.values[i]);
    }
    return add(std::move(object));
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const std::exception& error) {
    refuse_syntax(source_, error.what());
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    OrderedJson::array_t values;
  };

  bool add(OrderedJson value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }
  bool open() {
    open_.emplace_back();
    return true;
  }
  Container close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  std::string_view source_;
  std::vector<Container> open_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
  check_kind(text, source);
  check_depth(text, source);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    refuse_syntax(source, error.what());
  }
}

Json read_json(const std::filesystem::path& path) {
  return parse_json(read_file(path), path.string());
}

OrderedJson parse_ordered_json(std::string_view text, std::string_view source) {
  check_kind(text, source);
  check_depth(text, source);
  OrderedBuilder builder(source);
  OrderedJson::sax_parse(replace_lone_surrogates(std::string(text)), &builder);
  return builder.take();
}

}  // namespace lockstep
