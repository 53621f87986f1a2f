#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/schema_rules.h"

namespace lockstep {

inline constexpr size_t kMaxSchemaBytes = size_t{1} << 20;
inline constexpr int kMaxValueDepth = 64;  // Of arrays and objects in what is generated.

// In a tool call a key stands in a tag, which holds so many characters of any size.
inline constexpr int kMaxParameterNameLength = 200;

// A JSON schema without references or intersections: each value takes one of a choice of shapes.
// Names and literals are spelled as Python prints them in JSON, with their quotes.
struct Schema {
  // The choice that has no shape.
  static constexpr int kNothing = 0;
  static constexpr int kImpossible = kMaxValueDepth + 1;

  struct Property {
    std::string name;
    int choice = kNothing;
    int rank = 0;  // Its place in the schema's order.
    bool is_required = false;
  };

  // Unlisted keys that match the same patterns. No two classes of a shape share a key.
  struct KeyClass {
    std::shared_ptr<const TextRule> keys;
    int choice = kNothing;
  };

  struct Shape {
    enum Kind { kLiterals, kInteger, kNumber, kString, kArray, kObject };

    Kind kind = kLiterals;
    std::vector<std::string> literals{};  // Sorted, as are `properties`.
    bool is_unique = false;  // Whether an array takes each of these literals only once.
    std::shared_ptr<const NumberRange> range{};  // Null for any number.
    std::shared_ptr<const TextRule> text{};      // Null for any string within `count`.
    CountRange count{};                          // Of characters, items or properties.
    std::vector<int> first_items{};
    std::vector<Property> properties{};
    std::vector<Property> required{};  // By rank.
    std::vector<KeyClass> key_classes{};
    int others = kNothing;  // The choice for the remaining items or properties.
    // The least nesting of a value of this shape, or kImpossible. A matcher that enters only what
    // fits never meets a dead end.
    int depth = kImpossible;

    int choice_of_item(int index) const;
    const Property* find_property(std::string_view name) const;
    int choice_of_property(std::string_view name) const;
  };

  struct Choice {
    std::vector<int> shapes;  // Ascending.
    int depth = kImpossible;  // The least of its shapes'.
  };

  std::vector<Shape> shapes;
  std::vector<Choice> choices;
  int root = kNothing;
  bool keeps_key_order = false;

  bool is_satisfiable() const { return choices[root].depth != kImpossible; }
};

// docs/constraints.md lists what is enforced. Throws an Error that names `source`.
Schema compile_schema(std::string_view text, const std::string& source, SchemaOptions options = {});

}  // namespace lockstep
