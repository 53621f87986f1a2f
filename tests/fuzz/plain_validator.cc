#include "fuzz/plain_validator.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

namespace lockstep::fuzz {
namespace {

using nlohmann::json;

struct Undecided {};

bool has_type(const json& value, const json& type) {
  if (type.is_array()) {
    return std::any_of(type.begin(), type.end(), [&](auto& one) { return has_type(value, one); });
  }
  if (type != "integer") return type == value.type_name();
  return value.is_number() && value.get<double>() == std::floor(value.get<double>());
}

bool has_count(size_t count, const json& schema, const char* lowest, const char* highest) {
  return count >= schema.value(lowest, size_t{0}) && count <= schema.value(highest, SIZE_MAX);
}

bool keeps_bounds(double value, const json& schema) {
  if (std::abs(value) > 1e9) throw Undecided();
  for (const auto& [keyword, bound] : schema.get_ref<const json::object_t&>()) {
    if (!bound.is_number()) continue;
    const auto limit = bound.get<double>();
    if ((keyword == "minimum" && value < limit) || (keyword == "maximum" && value > limit) ||
        (keyword == "exclusiveMinimum" && value <= limit) ||
        (keyword == "exclusiveMaximum" && value >= limit) ||
        (keyword == "multipleOf" && std::abs(std::remainder(value, limit)) > 1e-6)) {
      return false;
    }
  }
  // Draft 4's flags, and steps that doubles cannot check.
  if (schema.value("exclusiveMinimum", json()) == true ||
      schema.value("exclusiveMaximum", json()) == true ||
      (schema.contains("multipleOf") &&
       std::remainder(value, schema["multipleOf"].get<double>()) != 0)) {
    throw Undecided();
  }
  return true;
}

// By PCRE2, where its dialect is ECMA-262's.
bool is_found(const std::string& pattern, const std::string& text) {
  for (size_t at = pattern.find('\\'); at != std::string::npos; at = pattern.find('\\', at + 2)) {
    if (std::string_view("dDwWnt.\\-").find(pattern[at + 1]) == std::string_view::npos)
      throw Undecided();
  }
  if (text.find("\xE2\x80") != std::string::npos) throw Undecided();  // Unicode's line breaks.
  const std::string whole = "(*ANYCRLF)(*LIMIT_MATCH=100000)" + pattern;
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(whole.data()), whole.size(),
                                   PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_ALLOW_EMPTY_CLASS,
                                   &error, &offset, nullptr);
  if (code == nullptr) throw Undecided();
  pcre2_match_data* match = pcre2_match_data_create(1, nullptr);
  const int result = pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0, 0,
                                 match, nullptr);
  pcre2_match_data_free(match);
  pcre2_code_free(code);
  // It never starts a match between a carriage return and a line feed.
  if (result < PCRE2_ERROR_NOMATCH || text.find("\r\n") != std::string::npos) throw Undecided();
  return result >= 0;
}

class PlainValidator {
 public:
  explicit PlainValidator(const json& root) : root_(root) {}

  bool keeps(const json& value, const json& schema) {
    if (schema.is_boolean()) return schema.get<bool>();
    if (--steps_left_ < 0) throw Undecided();
    // A schema that leads back to itself has no meaning.
    if (!open_.emplace(&value, &schema).second) throw Undecided();
    if (schema.contains("nullable") || schema.contains("unevaluatedProperties")) throw Undecided();
    const bool kept = keeps_combinations(value, schema) && keeps_conditions(value, schema) &&
                      keeps_assertions(value, schema);
    open_.erase({&value, &schema});
    return kept;
  }

 private:
  const json& follow(const std::string& reference) const {
    if (reference.find('%') != std::string::npos) throw Undecided();
    return root_.at(json::json_pointer(reference.substr(1)));
  }

  bool keeps_combinations(const json& value, const json& schema) {
    const auto keeps_part = [&](const json& part) { return keeps(value, part); };
    for (const auto& [keyword, part] : schema.get_ref<const json::object_t&>()) {
      if ((keyword == "$ref" && !keeps(value, follow(part.get<std::string>()))) ||
          (keyword == "allOf" && !std::all_of(part.begin(), part.end(), keeps_part)) ||
          (keyword == "anyOf" && std::none_of(part.begin(), part.end(), keeps_part)) ||
          (keyword == "oneOf" && std::count_if(part.begin(), part.end(), keeps_part) != 1) ||
          (keyword == "not" && keeps(value, part)) ||
          (keyword == "enum" && std::find(part.begin(), part.end(), value) == part.end()) ||
          (keyword == "const" && part != value) || (keyword == "type" && !has_type(value, part))) {
        return false;
      }
    }
    return true;
  }

  bool keeps_conditions(const json& value, const json& schema) {
    if (schema.contains("if")) {
      const auto branch = schema.find(keeps(value, schema["if"]) ? "then" : "else");
      if (branch != schema.end() && !keeps(value, *branch)) return false;
    }
    const auto is_given = [&](const json& name) { return value.contains(name.get<std::string>()); };
    for (const char* keyword : {"dependencies", "dependentRequired", "dependentSchemas"}) {
      if (!schema.contains(keyword)) continue;
      for (const auto& [name, need] : schema[keyword].get_ref<const json::object_t&>()) {
        if (!value.contains(name)) continue;
        if (need.is_array() ? !std::all_of(need.begin(), need.end(), is_given)
                            : !keeps(value, need))
          return false;
      }
    }
    return true;
  }

  bool keeps_assertions(const json& value, const json& schema) {
    if (value.is_array()) return keeps_items(value, schema);
    if (value.is_object()) return keeps_members(value, schema);
    if (value.is_number()) return keeps_bounds(value.get<double>(), schema);
    if (!value.is_string()) return true;
    if (schema.contains("pattern") && !is_found(schema["pattern"], value)) return false;
    const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
    return has_count(std::ranges::count_if(value.get<std::string>(), starts_character), schema,
                     "minLength", "maxLength");
  }

  bool keeps_items(const json& array, const json& schema) {
    for (size_t i = 0; i < array.size(); ++i) {
      // Before draft 2020, the first items' schemas were listed in `items`.
      for (const char* keyword : {"prefixItems", "items"}) {
        const auto part = schema.find(keyword);
        if (part == schema.end() || (part->is_array() && i >= part->size())) continue;
        if (!keeps(array[i], part->is_array() ? (*part)[i] : *part)) return false;
        break;
      }
    }
    const auto listed = schema.find("items");
    if (listed != schema.end() && listed->is_array() && schema.contains("additionalItems")) {
      for (size_t i = listed->size(); i < array.size(); ++i) {
        if (!keeps(array[i], schema["additionalItems"])) return false;
      }
    }
    const auto repeats = [&](const json& item) {
      return std::count(array.begin(), array.end(), item) > 1;
    };
    if (schema.value("uniqueItems", json()) == true &&
        std::any_of(array.begin(), array.end(), repeats))
      return false;
    return has_count(array.size(), schema, "minItems", "maxItems");
  }

  bool keeps_members(const json& object, const json& schema) {
    for (const json& name : schema.value("required", json::array())) {
      if (!object.contains(name.get<std::string>())) return false;
    }
    const auto listed = schema.find("properties");
    const auto others = schema.find("additionalProperties");
    for (const auto& [name, member] : object.get_ref<const json::object_t&>()) {
      bool is_listed = listed != schema.end() && listed->contains(name);
      if (is_listed && !keeps(member, listed->at(name))) return false;
      if (schema.contains("patternProperties")) {
        for (const auto& [pattern, part] :
             schema["patternProperties"].get_ref<const json::object_t&>()) {
          if (!is_found(pattern, name)) continue;
          is_listed = true;
          if (!keeps(member, part)) return false;
        }
      }
      if (!is_listed && others != schema.end() && !keeps(member, *others)) return false;
      if (schema.contains("propertyNames") && !keeps(json(name), schema["propertyNames"]))
        return false;
    }
    return has_count(object.size(), schema, "minProperties", "maxProperties");
  }

  const json& root_;
  std::set<std::pair<const json*, const json*>> open_;
  int steps_left_ = 2000;
};

}  // namespace

bool breaks_schema(std::string_view value, std::string_view schema) {
  const json parsed = json::parse(value, nullptr, false);
  if (parsed.is_discarded()) return true;
  // Unlike Lockstep, this parser refuses half a surrogate pair.
  const json root = json::parse(schema, nullptr, false);
  try {
    return !root.is_discarded() && !PlainValidator(root).keeps(parsed, root);
  } catch (const Undecided&) {
    return false;
  }
}

}  // namespace lockstep::fuzz
