#include "text/grammar/schema_rules.h"

#include <algorithm>
#include <charconv>
#include <deque>
#include <span>
#include <utility>

#include "base/error.h"
#include "text/grammar/formats.h"
#include "text/grammar/pattern.h"
#include "text/python_json.h"

namespace lockstep {
namespace {

// Those of the drafts and of OpenAPI. `type` reads `nullable`.
constexpr std::string_view kAnnotations[] = {
    "$anchor",     "$comment",   "$defs",       "$id",     "$schema",   "default",
    "definitions", "deprecated", "description", "example", "examples",  "externalDocs",
    "id",          "nullable",   "readOnly",    "title",   "writeOnly", "xml"};

// These two list what some draft defines as a constraint, for when it is not read as one.
constexpr std::string_view kNeverEnforced[] = {
    "$dynamicRef", "$recursiveRef", "contains",         "disallow",
    "divisibleBy", "extends",       "unevaluatedItems", "unevaluatedProperties"};
constexpr std::string_view kEnforcedIfCovered[] = {"dependencies",
                                                   "dependentRequired",
                                                   "dependentSchemas",
                                                   "exclusiveMaximum",
                                                   "exclusiveMinimum",
                                                   "format",
                                                   "if",
                                                   "maxProperties",
                                                   "maximum",
                                                   "minProperties",
                                                   "minimum",
                                                   "multipleOf",
                                                   "not",
                                                   "pattern",
                                                   "patternProperties",
                                                   "propertyNames",
                                                   "uniqueItems"};

constexpr std::string_view kCombinations[] = {"$ref", "allOf",        "anyOf",           "oneOf",
                                              "if",   "dependencies", "dependentSchemas"};

constexpr std::pair<std::string_view, unsigned> kTypes[] = {
    {"null", SchemaRule::kNull},       {"boolean", SchemaRule::kBoolean},
    {"integer", SchemaRule::kInteger}, {"number", SchemaRule::kNumber},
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

Decimal read_decimal(const JsonField& field) {
  const std::string text = field.python_json();
  require(text[0] == '-' || (text[0] >= '0' && text[0] <= '9'), field, "must be a number");
  return Decimal(text);
}

bool is_among(std::string_view keyword, std::span<const std::string_view> keywords) {
  return std::ranges::find(keywords, keyword) != keywords.end();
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
  RuleReader(const JsonField& schema, SchemaOptions options, Coverage coverage,
             SchemaBudgets& budgets)
      : options_(options),
        coverage_(coverage),
        budgets_(budgets),
        root_(places_.emplace_back(Place{schema})) {}

  std::deque<SchemaRule> read() {
    rule_at(root_);
    // A list instead of recursion, because a chain of references can be of any length.
    while (!unread_.empty()) {
      Place& place = *unread_.front();
      unread_.pop_front();
      read_schema(place, rules_[*place.rule]);
    }
    return std::move(rules_);
  }

 private:
  // A value in the document. Indexing its children makes following a reference quick.
  struct Place {
    JsonField field;
    size_t depth = 1;
    std::optional<int> rule{};
    std::vector<Place*> items{};
    std::map<std::string_view, Place*> members{};
    std::vector<std::string_view> keys{};  // As they were written.

    Place* find(std::string_view key) const {
      const auto found = members.find(key);
      return found != members.end() ? found->second : nullptr;
    }
    bool says_true(std::string_view key) const {
      const Place* value = find(key);
      return value != nullptr && value->field.is_boolean() && value->field.boolean_or(false);
    }
  };

  Place& opened(Place& place) {
    const JsonField& field = place.field;
    if (!place.items.empty() || !place.members.empty()) return place;
    budgets_.structure.spend(field.size() * place.depth);  // Each child holds its whole path.
    const auto add = [&](JsonField& child) {
      return &places_.emplace_back(Place{std::move(child), place.depth + 1});
    };
    if (field.is_array()) {
      for (JsonField& item : field.items()) place.items.push_back(add(item));
    } else if (field.is_object()) {
      for (auto& [key, member] : field.members()) {
        place.members.emplace(key, add(member));
        place.keys.push_back(key);
      }
    }
    return place;
  }

  const std::vector<Place*>& items_of(Place& place) {
    require(place.field.is_array(), place.field, "must be an array");
    return opened(place).items;
  }

  const std::map<std::string_view, Place*>& members_of(Place& place) {
    require(place.field.is_object(), place.field, "must be an object");
    return opened(place).members;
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

  int add_all_of(const std::vector<int>& parts) {
    SchemaRule rule;
    for (const int part : parts) rule.groups.push_back({part});
    return add(std::move(rule));
  }

  int add_none_of(std::vector<int> parts) {
    budgets_.structure.spend(parts.size());
    SchemaRule rule;
    rule.asks_anything = !parts.empty();
    rule.excluded = std::move(parts);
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

  static void pass_over(SchemaRule& rule) {
    lift_closure(rule);
    rule.vague_types = SchemaRule::kAnyType;
  }

  static void lift_closure(SchemaRule& rule) { rule.asks_anything = rule.may_want_unlisted = true; }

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
      if (is_among(keyword, kAnnotations)) continue;
      // Without a union beside it, it marks a base whose heirs add properties.
      if (keyword == "discriminator" &&
          (place.members.contains("oneOf") || place.members.contains("anyOf"))) {
        continue;
      }
      unless_unenforced(rule, [&] { read_keyword(place, keyword, *member.second, rule); });
    }
    // The keys that match a pattern are exempt, and without it cannot be told from the rest.
    const Place* patterns = place.find("patternProperties");
    if (patterns != nullptr && patterns->field.size() != rule.pattern_properties.size()) {
      rule.other_properties.reset();
    }
    if (options_.of_tool && &place == &root_ && place.members.contains("properties")) {
      rule.lists_properties = true;
    }
  }

  void read_keyword(const Place& schema, std::string_view keyword, Place& value, SchemaRule& rule) {
    if (read_combination(keyword, value, rule)) return;
    if (coverage_ == Coverage::kAll && read_condition(schema, keyword, value, rule)) return;
    if (read_assertion(schema, keyword, value, rule) ||
        (coverage_ != Coverage::kNoAutomata && read_refinement(schema, keyword, value, rule))) {
      rule.asks_anything = true;
      return;
    }
    require(!is_among(keyword, kNeverEnforced) && !is_among(keyword, kEnforcedIfCovered),
            value.field, "is a keyword that is not enforced; remove it, or turn `strict` off");
    // No validator heeds any other key, but it may tell the model of more properties.
    if (!options_.strict) lift_closure(rule);
  }

  bool read_combination(std::string_view keyword, Place& value, SchemaRule& rule) {
    if (keyword == "$ref") {
      rule.groups.push_back({rule_at(follow(value.field))});
    } else if (keyword == "anyOf" || (keyword == "oneOf" && coverage_ != Coverage::kAll)) {
      rule.groups.push_back(rules_in(value));
    } else if (keyword == "oneOf") {
      rule.groups.push_back(each_alone(rules_in(value)));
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

  std::vector<int> each_alone(const std::vector<int>& branches) {
    std::vector<int> alone;
    for (const int branch : branches) {
      std::vector<int> others = branches;
      std::erase(others, branch);
      alone.push_back(add_all_of({branch, add_none_of(std::move(others))}));
    }
    return alone;
  }

  bool read_condition(const Place& schema, std::string_view keyword, Place& value,
                      SchemaRule& rule) {
    if (keyword == "not") {
      rule.groups.push_back({add_none_of({rule_at(value)})});
    } else if (keyword == "if") {
      std::vector<int> met = {rule_at(value)};
      std::vector<int> unmet = {add_none_of(met)};
      if (Place* part = schema.find("then")) met.push_back(rule_at(*part));
      if (Place* part = schema.find("else")) unmet.push_back(rule_at(*part));
      rule.groups.push_back({add_all_of(met), add_all_of(unmet)});
    } else if (keyword == "dependencies" || keyword == "dependentRequired" ||
               keyword == "dependentSchemas") {
      for (const auto& [name, need] : members_of(value)) {
        rule.groups.push_back(rules_for_dependency(python_json_string(name), *need));
      }
    } else {
      return false;
    }
    // The properties that a condition mentions are seldom all that there are.
    lift_closure(rule);
    return true;
  }

  // For when the property is absent, and for when it is present.
  std::vector<int> rules_for_dependency(const std::string& name, Place& need) {
    SchemaRule present;
    present.asks_anything = true;
    present.types = SchemaRule::kObject;
    present.required = {name};
    if (need.field.is_array()) {
      read_required(need, present);
    } else {
      present.groups.push_back({rule_at(need)});
    }
    const int absent = add_of_types(SchemaRule::kAnyType);
    rules_[absent].properties.emplace(name, add_of_types(0));
    return {absent, add(std::move(present))};
  }

  void read_required(Place& names, SchemaRule& rule) {
    for (const Place* name : items_of(names)) {
      rule.required.push_back(checked([&] { return python_json_string(name->field.string()); }));
    }
  }

  bool read_assertion(const Place& schema, std::string_view keyword, Place& value,
                      SchemaRule& rule) {
    const JsonField& field = value.field;
    if (keyword == "type") {
      // OpenAPI 3.0's way, which no draft that `$schema` could name has.
      const bool nullable = schema.says_true("nullable") && root_.find("$schema") == nullptr;
      unsigned types = nullable ? unsigned{SchemaRule::kNull} : 0;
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
    } else if (keyword == "additionalItems") {
      const Place* items = schema.find("items");
      if (items != nullptr && items->field.is_array()) rule.other_items = rule_at(value);
    } else if (keyword == "properties") {
      for (const auto& [name, part] : members_of(value)) {
        rule.properties.emplace(python_json_string(name), rule_at(*part));
        rule.lists_properties = true;
      }
      for (const std::string_view name : value.keys) {
        rule.property_order.push_back(python_json_string(name));
      }
    } else if (keyword == "required") {
      read_required(value, rule);
    } else if (keyword == "additionalProperties" ||
               (keyword == "unevaluatedProperties" && !combines(schema))) {
      // The first leaves nothing for the second, and is read first.
      if (!rule.other_properties) rule.other_properties = rule_at(value);
      rule.may_want_unlisted = true;
    } else {
      return false;
    }
    return true;
  }

  static bool combines(const Place& schema) {
    return std::ranges::any_of(kCombinations,
                               [&](auto key) { return schema.find(key) != nullptr; });
  }

  bool read_refinement(const Place& schema, std::string_view keyword, Place& value,
                       SchemaRule& rule) {
    const JsonField& field = value.field;
    // In draft 4, being exclusive is a flag beside the bound.
    if (keyword == "minimum") {
      const bool open = schema.says_true("exclusiveMinimum");
      rule.numbers.push_back(
          {open ? NumberDemand::kAbove : NumberDemand::kAtLeast, read_decimal(field)});
    } else if (keyword == "maximum") {
      const bool open = schema.says_true("exclusiveMaximum");
      rule.numbers.push_back(
          {open ? NumberDemand::kBelow : NumberDemand::kAtMost, read_decimal(field)});
    } else if (keyword == "exclusiveMinimum") {
      if (!field.is_boolean()) rule.numbers.push_back({NumberDemand::kAbove, read_decimal(field)});
    } else if (keyword == "exclusiveMaximum") {
      if (!field.is_boolean()) rule.numbers.push_back({NumberDemand::kBelow, read_decimal(field)});
    } else if (keyword == "multipleOf") {
      const Decimal step = read_decimal(field);
      require(
          step > Decimal() && step.places() <= NumberRange::kMaxStepPlaces, field,
          fmt::format("must be positive, with at most {} decimals", NumberRange::kMaxStepPlaces));
      rule.numbers.push_back({NumberDemand::kMultipleOf, step});
    } else if (keyword == "pattern") {
      rule.patterns.push_back(read_pattern(checked([&] { return field.string(); }), field));
    } else if (keyword == "format") {
      read_format(field, rule);
    } else if (keyword == "uniqueItems") {
      if (checked([&] { return field.boolean_or(false); })) rule.unique_items = field;
    } else if (keyword == "minProperties") {
      rule.property_count.lowest = read_count(field);
      rule.may_want_unlisted = true;
    } else if (keyword == "maxProperties") {
      rule.property_count.highest = read_count(field);
      rule.may_want_unlisted = true;
    } else if (keyword == "patternProperties") {
      for (const auto& [pattern, part] : members_of(value)) {
        rule.pattern_properties.emplace_back(read_pattern(pattern, part->field), rule_at(*part));
      }
      rule.may_want_unlisted = true;
    } else if (keyword == "propertyNames") {
      rule.property_names = rule_at(value);
      rule.may_want_unlisted = true;
    } else {
      return false;
    }
    return true;
  }

  Language read_pattern(std::string_view pattern, const JsonField& field) {
    Language& language = patterns_[std::string(pattern)];
    try {
      if (!language)
        language = compile_pattern(pattern, PatternScope::kAnywhere, &budgets_.automata);
    } catch (const Error& error) {
      require(false, field, error.what());
    }
    return language;
  }

  // A format that no draft defines is a note. Each gets a rule of its own, since validators differ
  // on whether they check it.
  void read_format(const JsonField& field, SchemaRule& rule) {
    const std::string name = checked([&] { return field.string(); });
    const StringFormat* format = find_string_format(name);
    require(name != "regex" && name != "idn-hostname" && name != "uri-template" &&
                (format == nullptr || options_.strict || !format->is_ascii_part),
            field, "names a format that is not enforced; remove it, or turn `strict` off");
    SchemaRule part;
    part.asks_anything = true;
    if (format != nullptr) {
      part.patterns = {format->language};
      part.length.highest = format->longest;
      part.vague_types = SchemaRule::kString;
    } else if (name == "int32" || name == "int64") {
      const Decimal limit(name == "int32" ? "2147483648" : "9223372036854775808");
      part.numbers = {{NumberDemand::kAtLeast, -limit}, {NumberDemand::kBelow, limit}};
      part.vague_types = SchemaRule::kNumber;
    } else {
      return;
    }
    rule.groups.push_back({add(std::move(part))});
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
    for (const std::string_view name : value.keys)
      rule.property_order.push_back(python_json_string(name));
    if (value.field.is_object()) rule.other_properties = add_of_types(0);
    return index;
  }

  SchemaOptions options_;
  Coverage coverage_;
  SchemaBudgets& budgets_;
  std::map<std::string, Language> patterns_;
  // Deques, so that references outlast additions.
  std::deque<Place> places_;
  std::deque<SchemaRule> rules_;
  std::deque<Place*> unread_;
  Place& root_;
};

}  // namespace

std::deque<SchemaRule> read_schema_rules(const JsonField& schema, SchemaOptions options,
                                         Coverage coverage, SchemaBudgets& budgets) {
  return RuleReader(schema, options, coverage, budgets).read();
}

}  // namespace lockstep
