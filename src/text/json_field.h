#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"

namespace lockstep {

// A place in a JsonDocument. It knows its path, such as `messages[2].role`, and a read of the
// wrong type throws an Error that names it. A field that is null counts as absent.
class JsonField {
 public:
  bool present() const;
  bool is_boolean() const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;

  // An absent field has no members and no items.
  JsonField operator[](std::string_view key) const;
  std::vector<std::pair<std::string_view, JsonField>> members() const;
  std::vector<JsonField> items() const;
  // The number of members or items.
  size_t size() const;

  const std::string& string() const;
  std::string string_or(std::string_view fallback) const;
  bool boolean_or(bool fallback) const;
  int64_t integer(int64_t lowest, int64_t highest) const;
  double number(double lowest, double highest) const;
  // The value as Python's `json.dumps(value, ensure_ascii=False)` writes it.
  std::string python_json() const;

  // Throws an Error with the source, the path and then `problem`, such as "must not be empty".
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  friend class JsonDocument;

  JsonField(const OrderedJson* value, std::string_view source, std::string path)
      : value_(value), source_(source), path_(std::move(path)) {}

  JsonField member(std::string_view key, const OrderedJson* value) const;
  void expect(bool holds, std::string_view kind) const;

  const OrderedJson* value_;
  std::string_view source_;
  std::string path_;
};

// Parsed JSON, which must outlive its fields.
class JsonDocument {
 public:
  // `source` names the text in errors.
  JsonDocument(std::string_view text, std::string source);
  ~JsonDocument();

  JsonField root() const { return {value_.get(), source_, ""}; }

 private:
  std::string source_;
  std::unique_ptr<const OrderedJson> value_;
};

// Null if `text` is not JSON, for text where that is no error.
std::unique_ptr<JsonDocument> try_parse_json(std::string_view text);

}  // namespace lockstep
