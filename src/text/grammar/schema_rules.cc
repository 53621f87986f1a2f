#include "text/grammar/schema_rules.h"

#include <algorithm>
#include <charconv>
#include <deque>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "text/python_json.h"

namespace lockstep {
namespace {

constexpr size_t kStepsPerByte = 32;
constexpr size_t kLeastSteps = 4096;
constexpr size_t kMostSteps = size_t{1} << 22;

constexpr std::string_view kAnnotations[] = {"$comment", "$defs",       "$id",         "$schema",
                                             "default",  "definitions", "description", "deprecated",
                                             "examples", "readOnly",    "title",       "writeOnly"};

constexpr std::pair<std::string_view, unsigned> kTypes[] = {
    {"null", SchemaRule::kNull},       {"boolean", SchemaRule::kBoolean},
    {"integer", SchemaRule::kInteger}, {"number", SchemaRule::kInteger | SchemaRule::kFraction},
    {"string", SchemaRule::kString},   {"array", SchemaRule::kArray},
    {"object", SchemaRule::kObject}};

// A keyword that cannot be enforced as it is written.
class Unenforced : public Error {
 public:
  using Error::Error;
};

// Runs `read`, which looks at one keyword's value and spends no budget.
template <typename Read>
auto checked(Read read) try {
  return read();
} catch (const Error& error) {
  throw Unenforced(error.what());
}

void require(bool holds, const JsonField& field, std::string_view problem) {
  if (!holds) checked([&] { field.refuse(problem); });
}

unsigned read_type(const JsonField& field) {
  for (const auto& [name, bits] : kTypes) {
    if (field.string() == name) return bits;
  }
  field.refuse("must be one of null, boolean, integer, number, string, array, object");
}

int read_count(const JsonField& field) {
  const int64_t count = checked([&] { return field.integer(0, INT64_MAX); });
  return static_cast<int>(std::min<int64_t>(count, CountRange{}.highest));
}

std::string undo_percents(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    unsigned char byte = 0;
    const char* digits = text.data() + at + 1;
    const bool escaped = text[at] == '%' && at + 2 < text.size() &&
                         std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    plain += escaped ? static_cast<char>(byte) : text[at];
    if (escaped) at += 2;
  }
  return plain;
}

// The keys along a JSON pointer, which is empty or starts with a slash.
std::vector<std::string> split_pointer(std::string_view pointer) {
  std::vector<std::string> keys;
  for (size_t at = 0; at < pointer.size(); ++at) {
    if (pointer[at] == '/') {
      keys.emplace_back();
    } else if (pointer.substr(at, 2) == "~0" || pointer.substr(at, 2) == "~1") {
      keys.back() += pointer[++at] == '0' ? '~' : '/';
    } else {
      keys.back() += pointer[at];
    }
  }
  return keys;
}

class RuleReader {
 public:
  RuleReader(const JsonField& schema, SchemaOptions options, SchemaBudget& budget)
      : options_(options), budget_(budget), root_(places_.emplace_back(Place{schema})) {}

  std::vector<SchemaRule> read() {
    rule_at(root_);
    // A list instead of recursion, because a chain of references can be of any length.
    while (!unread_.empty()) {
      Place& place = *unread_.front();
      unread_.pop_front();
      read_schema(place, rules_[*place.rule]);
    }
    return {std::make_move_iterator(rules_.begin()), std::make_move_iterator(rules_.end())};
  }

 private:
  // A value in the document. Indexing its children makes following a reference quick.
  struct Place {
    JsonField field;
    size_t depth = 1;
    std::optional<int> rule{};
    std::vector<Place*> items{};
    std::map<std::string_view, Place*> members{};
  };

  Place& opened(Place& place) {
    const JsonField& field = place.field;
    if (!place.items.empty() || !place.members.empty()) return place;
    budget_.spend(field.size() * place.depth);  // Each child holds its whole path.
    const auto add = [&](JsonField& child) {
      return &places_.emplace_back(Place{std::move(child), place.depth + 1});
    };
    if (field.is_array()) {
      for (JsonField& item : field.items()) place.items.push_back(add(item));
    } else if (field.is_object()) {
      for (auto& [key, member] : field.members()) place.members.emplace(key, add(member));
    }
    return place;
  }

  const std::vector<Place*>& items_of(Place& place) {
    require(place.field.is_array(), place.field, "must be an array");
    return opened(place).items;
  }

  int add(SchemaRule rule) {
    rules_.push_back(std::move(rule));
    return static_cast<int>(rules_.size()) - 1;
  }

  int add_of_types(unsigned types) {
    SchemaRule rule;
    rule.asks_anything = true;
    rule.types = types;
    return add(std::move(rule));
  }

  int rule_at(Place& place) {
    if (!place.rule) {
      place.rule = add({});
      unread_.push_back(&place);
    }
    return *place.rule;
  }

  std::vector<int> rules_in(Place& list) {
    std::vector<int> rules;
    for (Place* item : items_of(list)) rules.push_back(rule_at(*item));
    return rules;
  }

  template <typename Read>
  void unless_unenforced(SchemaRule& rule, Read read_part) {
    try {
      read_part();
    } catch (const Unenforced&) {
      if (options_.strict) throw;
      pass_over(rule);
    }
  }

  static void pass_over(SchemaRule& rule) { rule.asks_anything = rule.may_want_unlisted = true; }

  void read_schema(Place& place, SchemaRule& rule) {
    if (!place.field.is_object()) {
      unless_unenforced(rule, [&] {
        require(place.field.is_boolean(), place.field, "must be a schema: an object or a boolean");
        rule.asks_anything = !place.field.boolean_or(true);
        if (rule.asks_anything) rule.types = 0;
      });
      return;
    }
    for (const auto& member : opened(place).members) {
      const std::string_view keyword = member.first;
      if (std::ranges::find(kAnnotations, keyword) != std::end(kAnnotations)) continue;
      unless_unenforced(rule, [&] {
        if (read_combination(keyword, *member.second, rule)) return;
        rule.asks_anything = true;
        if (read_assertion(keyword, *member.second, rule)) return;
        require(!options_.strict, member.second->field,
                keyword == "oneOf"
                    ? "is a keyword that is not enforced; write `anyOf`, or turn `strict` off"
                    : "is a keyword that is not enforced; remove it, or turn `strict` off");
        pass_over(rule);
      });
    }
    // The keys that match a pattern are exempt, and cannot be told from the rest.
    if (place.members.contains("patternProperties")) rule.other_properties.reset();
    if (options_.of_tool && &place == &root_ && place.members.contains("properties")) {
      rule.lists_properties = true;
    }
  }

  bool read_combination(std::string_view keyword, Place& value, SchemaRule& rule) {
    if (keyword == "$ref") {
      rule.groups.push_back({rule_at(follow(value.field))});
    } else if (keyword == "anyOf" || (keyword == "oneOf" && !options_.strict)) {
      rule.groups.push_back(rules_in(value));
    } else if (keyword == "allOf") {
      for (const int part : rules_in(value)) rule.groups.push_back({part});
    } else if (keyword == "enum") {
      rule.groups.push_back(rules_for_values(items_of(value)));
    } else if (keyword == "const") {
      rule.groups.push_back(rules_for_values({&value}));
    } else {
      return false;
    }
    return true;
  }

  bool read_assertion(std::string_view keyword, Place& value, SchemaRule& rule) {
    const JsonField& field = value.field;
    if (keyword == "type") {
      unsigned types = 0;
      for (const Place* name : field.is_array() ? items_of(value) : std::vector{&value}) {
        types |= checked([&] { return read_type(name->field); });
      }
      rule.types = types;
    } else if (keyword == "minLength") {
      rule.length.lowest = read_count(field);
    } else if (keyword == "maxLength") {
      rule.length.highest = read_count(field);
    } else if (keyword == "minItems") {
      rule.item_count.lowest = read_count(field);
    } else if (keyword == "maxItems") {
      rule.item_count.highest = read_count(field);
    } else if (keyword == "prefixItems" || (keyword == "items" && field.is_array())) {
      rule.first_items = rules_in(value);
    } else if (keyword == "items") {
      rule.other_items = rule_at(value);
    } else if (keyword == "properties") {
      require(field.is_object(), field, "must be an object");
      for (const auto& [name, schema] : opened(value).members) {
        rule.properties.emplace(python_json_string(name), rule_at(*schema));
        rule.lists_properties = true;
      }
    } else if (keyword == "required") {
      for (const Place* name : items_of(value)) {
        rule.required.push_back(checked([&] { return python_json_string(name->field.string()); }));
      }
    } else if (keyword == "additionalProperties") {
      rule.other_properties = rule_at(value);
      rule.may_want_unlisted = true;
    } else {
      return false;
    }
    return true;
  }

  Place& follow(const JsonField& reference) {
    const std::string target = checked([&] { return undo_percents(reference.string()); });
    require(target == "#" || target.starts_with("#/"), reference,
            "must point into this schema, as \"#/$defs/name\" does");
    Place* place = &root_;
    for (const std::string& key : split_pointer(std::string_view(target).substr(1))) {
      const Place& parent = opened(*place);
      const auto member = parent.members.find(key);
      size_t index = parent.items.size();
      std::from_chars(key.data(), key.data() + key.size(), index);
      require(member != parent.members.end() || index < parent.items.size(), reference,
              "points at nothing; define its target");
      place = member != parent.members.end() ? member->second : parent.items[index];
    }
    return *place;
  }

  // A rule for each array or object among the values, and one for all the rest.
  std::vector<int> rules_for_values(const std::vector<Place*>& values) {
    std::vector<int> rules;
    std::vector<std::string> literals;
    for (Place* value : values) {
      if (value->field.is_array() || value->field.is_object()) {
        rules.push_back(rule_for_container(*value));
      } else {
        literals.push_back(value->field.python_json());
      }
    }
    if (!literals.empty()) {
      std::ranges::sort(literals);
      rules.push_back(add_of_types(SchemaRule::kAnyType));
      rules_.back().literals = std::move(literals);
    }
    return rules;
  }

  int rule_for_container(Place& value) {
    const int index =
        add_of_types(value.field.is_array() ? SchemaRule::kArray : SchemaRule::kObject);
    SchemaRule& rule = rules_[index];
    for (Place* item : opened(value).items) rule.first_items.push_back(rules_for_values({item})[0]);
    rule.item_count.lowest = rule.item_count.highest = static_cast<int>(value.items.size());
    for (const auto& [name, member] : value.members) {
      rule.required.push_back(python_json_string(name));
      rule.properties.emplace(rule.required.back(), rules_for_values({member})[0]);
    }
    if (value.field.is_object()) rule.other_properties = add_of_types(0);
    return index;
  }

  SchemaOptions options_;
  SchemaBudget& budget_;
  // Deques, so that references outlast additions.
  std::deque<Place> places_;
  std::deque<SchemaRule> rules_;
  std::deque<Place*> unread_;
  Place& root_;
};

}  // namespace

SchemaBudget::SchemaBudget(const JsonField& schema, size_t schema_bytes)
    : schema_(schema), left_(std::min(kLeastSteps + kStepsPerByte * schema_bytes, kMostSteps)) {}

void SchemaBudget::spend(size_t steps) {
  if (steps > left_) {
    schema_.refuse("is too intricate to enforce; nest it less, or combine fewer alternatives");
  }
  left_ -= steps;
}

std::vector<SchemaRule> read_schema_rules(const JsonField& schema, SchemaOptions options,
                                          SchemaBudget& budget) {
  return RuleReader(schema, options, budget).read();
}

}  // namespace lockstep
