#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

namespace lockstep {

class JsonField;

// A JSON value, kept as its text. A reply is only ever appended to, so it needs no tree.
class JsonText {
 public:
  JsonText(std::nullptr_t /*null*/ = nullptr) : text_("null") {}
  JsonText(bool value) : text_(value ? "true" : "false") {}
  template <std::integral Integer>
  JsonText(Integer value) : text_(std::to_string(value)) {}
  // Every digit is kept, so a float survives a round trip. Null if it is not finite.
  JsonText(double value);
  // Bytes that form no character become U+FFFD.
  JsonText(std::string_view value);
  JsonText(const std::string& value) : JsonText(std::string_view(value)) {}
  JsonText(const char* value) : JsonText(std::string_view(value)) {}

  // `json` must be valid.
  static JsonText verbatim(std::string json);

  // Of an object.
  JsonText& add(std::string_view key, const JsonText& value);
  // Of an array.
  JsonText& push(const JsonText& item);

  const std::string& text() const { return text_; }

 private:
  void reopen();

  std::string text_;
};

struct JsonMember {
  std::string_view key;
  JsonText value;
};

JsonText json_object(std::initializer_list<JsonMember> members = {});
JsonText json_array(std::initializer_list<JsonText> items = {});
JsonText json_integers(std::span<const int32_t> items);
// The members of `object`, which may be absent, and those of `defaults` that it lacks.
JsonText with_defaults(const JsonField& object, std::initializer_list<JsonMember> defaults);
// Null for an empty string.
JsonText string_or_null(std::string_view value);

}  // namespace lockstep
