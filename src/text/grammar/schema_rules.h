#pragma once

// Reads a JSON schema as it is written. schema.h resolves how its parts combine.

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "text/json_field.h"

namespace lockstep {

// Keeps the work on a schema linear in its length, which a nest of alternatives would not be.
class SchemaBudget {
 public:
  SchemaBudget(const JsonField& schema, size_t schema_bytes);

  // Throws an Error when the budget is spent.
  void spend(size_t steps);

 private:
  JsonField schema_;
  size_t left_;
};

struct CountRange {
  int lowest = 0;
  int highest = std::numeric_limits<int>::max();
};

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
    kAnyType = 127,
  };

  // What it asks of the value itself.
  bool asks_anything = false;
  unsigned types = kAnyType;
  std::optional<std::vector<std::string>> literals;  // Sorted. No array or object is among them.
  CountRange length;
  CountRange item_count;
  std::vector<int> first_items;
  std::optional<int> other_items;
  std::map<std::string, int> properties;
  std::vector<std::string> required;
  std::optional<int> other_properties;
  bool lists_properties = false;
  bool may_want_unlisted = false;

  // The value must also follow one rule of each group.
  std::vector<std::vector<int>> groups;
};

struct SchemaOptions {
  // Refuses by name what would not be enforced. Otherwise that is passed over.
  bool strict = false;
  // For a tool, `"properties": {}` at the top means that it has no parameters.
  bool of_tool = false;
};

// Rule 0 is the root.
std::vector<SchemaRule> read_schema_rules(const JsonField& schema, SchemaOptions options,
                                          SchemaBudget& budget);

}  // namespace lockstep
