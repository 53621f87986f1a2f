#include "fuzz/plain_validator.h"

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

class PlainValidator {
 public:
  explicit PlainValidator(const json& root) : root_(root) {}

  bool keeps(const json& value, const json& schema) {
    if (schema.is_boolean()) return schema.get<bool>();
    if (--steps_left_ < 0) throw Undecided();
    // A schema that leads back to itself proves nothing.
    if (!open_.emplace(&value, &schema).second) return false;
    const bool kept = keeps_combinations(value, schema) && keeps_assertions(value, schema);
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
          (keyword == "enum" && std::find(part.begin(), part.end(), value) == part.end()) ||
          (keyword == "const" && part != value) || (keyword == "type" && !has_type(value, part))) {
        return false;
      }
    }
    return true;
  }

  bool keeps_assertions(const json& value, const json& schema) {
    if (value.is_array()) return keeps_items(value, schema);
    if (value.is_object()) return keeps_members(value, schema);
    if (!value.is_string()) return true;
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
    return has_count(array.size(), schema, "minItems", "maxItems");
  }

  bool keeps_members(const json& object, const json& schema) {
    for (const json& name : schema.value("required", json::array())) {
      if (!object.contains(name.get<std::string>())) return false;
    }
    const auto listed = schema.find("properties");
    const auto others = schema.find("additionalProperties");
    for (const auto& [name, member] : object.get_ref<const json::object_t&>()) {
      const bool is_listed = listed != schema.end() && listed->contains(name);
      if (is_listed ? !keeps(member, listed->at(name))
                    : others != schema.end() && !keeps(member, *others)) {
        return false;
      }
    }
    return true;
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
