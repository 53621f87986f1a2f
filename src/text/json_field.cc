#include "text/json_field.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/python_json.h"
#include "text/utf8.h"

namespace lockstep {
namespace {

void append_python_json(const OrderedJson& value, std::string& out) {
  if (value.is_structured()) {
    out += value.is_object() ? '{' : '[';
    for (auto item = value.begin(); item != value.end(); ++item) {
      if (item != value.begin()) out += ", ";
      if (value.is_object()) out += python_json_string(item.key()) + ": ";
      append_python_json(*item, out);
    }
    out += value.is_object() ? '}' : ']';
  } else if (value.is_string()) {
    out += python_json_string(value.get_ref<const std::string&>());
  } else if (value.is_number_float()) {
    out += python_json_float(value.get<double>());
  } else if (value.is_number_unsigned()) {
    out += std::to_string(value.get<uint64_t>());
  } else if (value.is_number_integer()) {
    out += std::to_string(value.get<int64_t>());
  } else if (value.is_binary()) {  // The digits of an integer beyond 64 bits.
    out.append(value.get_binary().begin(), value.get_binary().end());
  } else if (value.is_boolean()) {
    out += value.get<bool>() ? "true" : "false";
  } else {
    out += "null";
  }
}

}  // namespace

bool JsonField::present() const { return value_ != nullptr && !value_->is_null(); }
bool JsonField::is_boolean() const { return present() && value_->is_boolean(); }
bool JsonField::is_string() const { return present() && value_->is_string(); }
bool JsonField::is_array() const { return present() && value_->is_array(); }
bool JsonField::is_object() const { return present() && value_->is_object(); }

JsonField JsonField::operator[](std::string_view key) const {
  if (!present()) return member(key, nullptr);
  expect(is_object(), "an object");
  const auto found = value_->find(std::string(key));
  return member(key, found == value_->end() ? nullptr : &*found);
}

std::vector<std::pair<std::string_view, JsonField>> JsonField::members() const {
  std::vector<std::pair<std::string_view, JsonField>> fields;
  if (!present()) return fields;
  expect(is_object(), "an object");
  fields.reserve(value_->size());
  for (const auto& [key, value] : value_->get_ref<const OrderedJson::object_t&>()) {
    fields.emplace_back(key, member(key, &value));
  }
  return fields;
}

std::vector<JsonField> JsonField::items() const {
  std::vector<JsonField> fields;
  if (!present()) return fields;
  expect(is_array(), "an array");
  fields.reserve(value_->size());
  for (const OrderedJson& item : *value_) {
    fields.push_back({&item, source_, fmt::format("{}[{}]", path_, fields.size())});
  }
  return fields;
}

size_t JsonField::size() const { return is_array() || is_object() ? value_->size() : 0; }

const std::string& JsonField::string() const {
  expect(is_string(), "a string");
  return value_->get_ref<const std::string&>();
}

std::string JsonField::string_or(std::string_view fallback) const {
  return present() ? string() : std::string(fallback);
}

bool JsonField::boolean_or(bool fallback) const {
  if (!present()) return fallback;
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

int64_t JsonField::integer(int64_t lowest, int64_t highest) const {
  expect(present() && value_->is_number_integer(), "an integer");
  const auto number = value_->get<int64_t>();
  const bool wrapped = value_->is_number_unsigned() && number < 0;
  if (wrapped || number < lowest || number > highest) {
    refuse(fmt::format("must be from {} to {}", lowest, highest));
  }
  return number;
}

double JsonField::number(double lowest, double highest) const {
  expect(present() && value_->is_number(), "a number");
  const auto value = value_->get<double>();
  if (value < lowest || value > highest)
    refuse(fmt::format("must be from {} to {}", lowest, highest));
  return value;
}

std::string JsonField::python_json() const {
  if (!present()) return "null";
  std::string out;
  append_python_json(*value_, out);
  return out;
}

void JsonField::refuse(std::string_view problem) const {
  if (path_.empty()) fail("{} {}", source_, problem);
  fail("{}: `{}` {}", source_, path_, problem);
}

JsonField JsonField::member(std::string_view key, const OrderedJson* value) const {
  return {value, source_, path_.empty() ? excerpt(key) : path_ + '.' + excerpt(key)};
}

void JsonField::expect(bool holds, std::string_view kind) const {
  if (holds) return;
  if (!present()) refuse(fmt::format("is missing; it must be {}", kind));
  refuse(fmt::format("must be {}, not {}", kind, excerpt(python_json())));
}

JsonDocument::JsonDocument(std::string_view text, std::string source)
    : source_(std::move(source)),
      value_(std::make_unique<OrderedJson>(parse_ordered_json(text, source_))) {}

JsonDocument::~JsonDocument() = default;

std::unique_ptr<JsonDocument> try_parse_json(std::string_view text) {
  // A file may start with a byte-order mark, but a value may not.
  if (text.starts_with("\xEF\xBB\xBF")) return nullptr;
  try {
    return std::make_unique<JsonDocument>(text, "JSON");
  } catch (const Error&) {
    return nullptr;
  }
}

}  // namespace lockstep
