#include "server/json_text.h"

#include <algorithm>
#include <cmath>

#include "text/json_field.h"
#include "text/python_json.h"
#include "text/utf8.h"

namespace lockstep {

JsonText::JsonText(double value)
    : text_(std::isfinite(value) ? python_json_float(value) : "null") {}

JsonText::JsonText(std::string_view value) {
  std::string valid;
  if (append_whole_characters(value, valid) < value.size()) valid += kReplacementCharacter;
  text_ = python_json_string(valid);
}

JsonText JsonText::verbatim(std::string json) {
  JsonText value;
  value.text_ = std::move(json);
  return value;
}

JsonText& JsonText::add(std::string_view key, const JsonText& value) {
  reopen();
  text_.append(JsonText(key).text_).append(":").append(value.text_).append("}");
  return *this;
}

JsonText& JsonText::push(const JsonText& item) {
  reopen();
  text_.append(item.text_).append("]");
  return *this;
}

void JsonText::reopen() {
  text_.pop_back();
  if (text_.size() > 1) text_ += ',';
}

JsonText json_object(std::initializer_list<JsonMember> members) {
  JsonText object = JsonText::verbatim("{}");
  for (const JsonMember& member : members) object.add(member.key, member.value);
  return object;
}

JsonText json_array(std::initializer_list<JsonText> items) {
  JsonText array = JsonText::verbatim("[]");
  for (const JsonText& item : items) array.push(item);
  return array;
}

JsonText json_integers(std::span<const int32_t> items) {
  JsonText array = json_array();
  for (const int32_t item : items) array.push(item);
  return array;
}

JsonText with_defaults(const JsonField& object, std::initializer_list<JsonMember> defaults) {
  JsonText merged = json_object();
  for (const auto& [key, value] : object.members()) {
    if (value.present() || std::ranges::count(defaults, key, &JsonMember::key) == 0) {
      merged.add(key, JsonText::verbatim(value.python_json()));
    }
  }
  for (const JsonMember& member : defaults) {
    if (!object[member.key].present()) merged.add(member.key, member.value);
  }
  return merged;
}

JsonText string_or_null(std::string_view value) {
  return value.empty() ? JsonText() : JsonText(value);
}

}  // namespace lockstep
