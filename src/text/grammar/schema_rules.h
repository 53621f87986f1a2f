#pragma once

// Reads a JSON schema as it is written. schema.h resolves how its parts combine.

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "text/grammar/number_range.h"
#include "text/grammar/text_matcher.h"
#include "text/json_field.h"

namespace lockstep {

// One schema object. It names other rules by index. Names and literals are spelled as Python
// prints them in JSON, with their quotes.
struct SchemaRule {
  enum Type : unsigned {
    kNull = 1,
    kBoolean = 2,
    kInteger = 4,
    kFraction = 8,
    kString = 16,
    kArray = 32,
    kObject = 64,
    kNumber = kInteger | kFraction,
    kAnyType = 127,
  };

  // What it asks of the value itself.
  bool asks_anything = false;
  unsigned types = kAnyType;
  std::optional<std::vector<std::string>> literals;  // Sorted. No array or object is among them.
  std::vector<NumberDemand> numbers;
  CountRange length;
  std::vector<Language> patterns;
  CountRange item_count;
  std::vector<int> first_items;
  std::optional<int> other_items;
  std::optional<JsonField> unique_items;
  CountRange property_count;
  std::map<std::string, int> properties;
  std::vector<std::string> property_order;
  std::vector<std::pair<Language, int>> pattern_properties;
  std::vector<std::string> required;
  std::optional<int> other_properties;
  std::optional<int> property_names;
  bool lists_properties = false;
  bool may_want_unlisted = false;
  // For these types, a validator may disagree with the above about which values break the rule.
  unsigned vague_types = 0;

  // The value must also follow one rule of each group.
  std::vector<std::vector<int>> groups;
  // The value must break each of these. A rule that has any asks nothing else.
  std::vector<int> excluded;
};

// What is enforced. A schema that is not strict steps down until it compiles.
enum class Coverage {
  kAll,
  kNoExclusions,  // `oneOf` is `anyOf`, and `not`, `if` and dependencies are passed over.
  kNoAutomata,    // So are patterns and formats, and bounds on numbers and on counts of keys.
};

struct SchemaOptions {
  // Refuses by name what would not be enforced. Otherwise that is passed over.
  bool strict = false;
  // For a tool, `"properties": {}` at the top means that it has no parameters.
  bool of_tool = false;
  bool keeps_key_order = false;
  // Shared by the schemas of a request, if there is one.
  Budget* budget = nullptr;
};

// The work allowed for one schema.
struct SchemaBudgets {
  Budget structure;
  Budget automata;
};

// Rule 0 is the root. A deque, so that references outlast additions.
std::deque<SchemaRule> read_schema_rules(const JsonField& schema, SchemaOptions options,
                                         Coverage coverage, SchemaBudgets& budgets);

}  // namespace lockstep
