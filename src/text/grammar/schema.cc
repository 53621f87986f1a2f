#include "text/grammar/schema.h"

#include <algorithm>
#include <deque>
#include <iterator>
#include <map>

#include "base/error.h"

namespace lockstep {
namespace {

using Shape = Schema::Shape;
using Rule = SchemaRule;
// Rules that all apply to one value, ascending.
using RuleSet = std::vector<int>;

void sort_unique(std::vector<int>& numbers) {
  std::ranges::sort(numbers);
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
}

void narrow(CountRange& range, const CountRange& other) {
  range = {std::max(range.lowest, other.lowest), std::min(range.highest, other.highest)};
}

unsigned type_of_literal(std::string_view literal) {
  if (literal == "null") return Rule::kNull;
  if (literal == "true" || literal == "false") return Rule::kBoolean;
  if (literal.starts_with('"')) return Rule::kString;
  const bool whole = literal.find_first_of(".e") == std::string_view::npos ||
                     literal.ends_with(".0") || literal.find("e+") != std::string_view::npos;
  return whole ? Rule::kInteger : Rule::kFraction;
}

int characters_in(std::string_view literal) {
  int count = 0;
  for (size_t at = 1; at + 1 < literal.size(); ++at) {
    if ((literal[at] & 0xC0) != 0x80) ++count;
    if (literal[at] == '\\') at += literal[at + 1] == 'u' ? 5 : 1;
  }
  return count;
}

// Multiplies out the alternatives, and intersects the rules within each.
class Compiler {
 public:
  Compiler(const JsonField& document, size_t bytes, SchemaOptions options)
      : document_(document),
        budget_(document, bytes),
        rules_(read_schema_rules(document, options, budget_)),
        expansions_(rules_.size()) {}

  Schema compile() {
    schema_.choices.emplace_back();
    schema_.root = choice_for({0});
    // Filling one choice may add others.
    for (int choice = schema_.root; !unfilled_.empty(); ++choice) {
      std::vector<int> shapes = shapes_of_choice(*unfilled_.front());
      schema_.choices[choice].shapes = std::move(shapes);
      unfilled_.pop_front();
    }
    return std::move(schema_);
  }

 private:
  int choice_for(RuleSet rules) {
    budget_.spend(1 + rules.size());
    sort_unique(rules);
    const auto [found, added] =
        choices_.try_emplace(std::move(rules), static_cast<int>(schema_.choices.size()));
    if (added) {
      schema_.choices.emplace_back();
      unfilled_.push_back(&found->first);
    }
    return found->second;
  }

  std::vector<int> shapes_of_choice(const RuleSet& rules) {
    std::vector<RuleSet> alternatives = {{}};
    for (const int rule : rules) alternatives = multiply(alternatives, expand(rule, 0));
    std::vector<int> shapes;
    for (const RuleSet& alternative : alternatives) {
      const auto [found, added] = shapes_.try_emplace(alternative);
      if (added) found->second = add_shapes(alternative);
      shapes.insert(shapes.end(), found->second.begin(), found->second.end());
    }
    sort_unique(shapes);
    return shapes;
  }

  void check_width(size_t alternatives) const {
    if (alternatives <= kMaxAlternatives) return;
    document_.refuse(
        fmt::format("gives one value over {} alternatives; use fewer", kMaxAlternatives));
  }

  std::vector<RuleSet> multiply(const std::vector<RuleSet>& left,
                                const std::vector<RuleSet>& right) {
    check_width(left.size() * right.size());
    std::vector<RuleSet> product;
    for (const RuleSet& first : left) {
      for (const RuleSet& second : right) {
        budget_.spend(1 + first.size() + second.size());
        std::ranges::set_union(first, second, std::back_inserter(product.emplace_back()));
      }
    }
    return product;
  }

  // The ways to follow a rule, each as the rules whose own demands then apply.
  const std::vector<RuleSet>& expand(int index, int depth) {
    std::optional<std::vector<RuleSet>>& expansion = expansions_[index];
    if (expansion) return *expansion;
    if (depth > kMaxCombinationDepth) {
      document_.refuse(fmt::format("chains over {} references and combinations; use fewer",
                                   kMaxCombinationDepth));
    }
    // A rule that leads back to itself finds no way there.
    expansion.emplace();
    const Rule& rule = rules_[index];
    std::vector<RuleSet> ways = {rule.asks_anything ? RuleSet{index} : RuleSet{}};
    for (const std::vector<int>& group : rule.groups) {
      std::vector<RuleSet> any;
      for (const int member : group) {
        for (const RuleSet& way : expand(member, depth + 1)) {
          budget_.spend(1 + way.size());
          any.push_back(way);
        }
      }
      ways = multiply(ways, any);
    }
    return expansion.emplace(std::move(ways));
  }

  std::vector<int> add_shapes(const RuleSet& rules) {
    unsigned types = Rule::kAnyType;
    CountRange length;
    const std::vector<std::string>* listed = nullptr;
    for (const int index : rules) {
      const Rule& rule = rules_[index];
      types &= rule.types;
      narrow(length, rule.length);
      if (rule.literals) listed = &*rule.literals;
    }

    std::vector<int> added;
    const auto add = [&](Shape shape) {
      budget_.spend(8);
      added.push_back(static_cast<int>(schema_.shapes.size()));
      schema_.shapes.push_back(std::move(shape));
    };
    static const std::vector<std::string> kWords = {"false", "null", "true"};
    Shape literals = literal_shape(listed != nullptr ? *listed : kWords, rules, types, length);
    if (!literals.literals.empty()) add(std::move(literals));
    if (listed != nullptr) return added;
    if ((types & Rule::kInteger) != 0) {
      add({.kind = (types & Rule::kFraction) != 0 ? Shape::kNumber : Shape::kInteger});
    }
    if ((types & Rule::kString) != 0) add({.kind = Shape::kString, .count = length});
    if ((types & Rule::kArray) != 0) add(array_shape(rules));
    if ((types & Rule::kObject) != 0) add(object_shape(rules));
    return added;
  }

  Shape literal_shape(const std::vector<std::string>& candidates, const RuleSet& rules,
                      unsigned types, CountRange length) {
    Shape shape = {.kind = Shape::kLiterals};
    for (const std::string& literal : candidates) {
      budget_.spend(rules.size() + literal.size() / 8);
      const unsigned type = type_of_literal(literal);
      bool allowed = (types & type) != 0;
      if (type == Rule::kString) {
        const int count = characters_in(literal);
        allowed = allowed && count >= length.lowest && count <= length.highest;
      }
      for (const int index : rules) {
        const auto& listed = rules_[index].literals;
        allowed = allowed && (!listed || std::ranges::binary_search(*listed, literal));
      }
      if (allowed) shape.literals.push_back(literal);
    }
    return shape;
  }

  Shape array_shape(const RuleSet& rules) {
    Shape shape = {.kind = Shape::kArray};
    size_t listed = 0;
    for (const int index : rules) {
      narrow(shape.count, rules_[index].item_count);
      listed = std::max(listed, rules_[index].first_items.size());
    }
    const auto choice_of_item = [&](size_t item) {
      budget_.spend(rules.size());
      RuleSet applying;
      for (const int index : rules) {
        const Rule& rule = rules_[index];
        if (item < rule.first_items.size()) {
          applying.push_back(rule.first_items[item]);
        } else if (rule.other_items) {
          applying.push_back(*rule.other_items);
        }
      }
      return choice_for(std::move(applying));
    };
    for (size_t item = 0; item < listed; ++item) shape.first_items.push_back(choice_of_item(item));
    shape.others = choice_of_item(listed);
    return shape;
  }

  // No name is empty, as it has its quotes, so the empty one stands for those not listed.
  int choice_of_property(const RuleSet& rules, const std::string& name) {
    budget_.spend(rules.size() + name.size() / 8);
    RuleSet applying;
    for (const int index : rules) {
      const Rule& rule = rules_[index];
      if (const auto found = rule.properties.find(name); found != rule.properties.end()) {
        applying.push_back(found->second);
      } else if (rule.other_properties) {
        applying.push_back(*rule.other_properties);
      }
    }
    return choice_for(std::move(applying));
  }

  Shape object_shape(const RuleSet& rules) {
    std::map<std::string_view, bool> is_required;
    bool lists_properties = false;
    bool may_want_unlisted = false;
    for (const int index : rules) {
      const Rule& rule = rules_[index];
      budget_.spend(rule.properties.size() + rule.required.size());
      for (const auto& property : rule.properties) is_required.try_emplace(property.first, false);
      for (const std::string& name : rule.required) is_required[name] = true;
      lists_properties = lists_properties || rule.lists_properties;
      may_want_unlisted = may_want_unlisted || rule.may_want_unlisted;
    }
    Shape shape = {.kind = Shape::kObject};
    for (const auto& [name, required] : is_required) {
      Schema::Property& property = shape.properties.emplace_back();
      property.name = name;
      property.choice = choice_of_property(rules, property.name);
      if (required) shape.required.push_back(property);
    }
    // A key that nobody asked for would be valid, but is most likely a misspelt one.
    if (!lists_properties || may_want_unlisted) shape.others = choice_of_property(rules, "");
    return shape;
  }

  JsonField document_;
  SchemaBudget budget_;
  std::vector<Rule> rules_;
  std::vector<std::optional<std::vector<RuleSet>>> expansions_;
  std::map<RuleSet, int> choices_;
  std::map<RuleSet, std::vector<int>> shapes_;
  std::deque<const RuleSet*> unfilled_;  // In the order of their choices.
  Schema schema_;
};

// From what is known so far of the depths of the choices.
int least_depth(const Schema& schema, const Shape& shape) {
  if (shape.count.lowest > shape.count.highest) return Schema::kImpossible;
  if (shape.kind != Shape::kArray && shape.kind != Shape::kObject) return 0;
  int inner = 0;
  const int items = std::min(shape.count.lowest, static_cast<int>(shape.first_items.size()) + 1);
  for (int item = 0; item < items; ++item) {
    inner = std::max(inner, schema.choices[shape.choice_of_item(item)].depth);
  }
  for (const Schema::Property& property : shape.required) {
    inner = std::max(inner, schema.choices[property.choice].depth);
  }
  return std::min(inner + 1, Schema::kImpossible);
}

// Round n settles all that has a depth of n, so there are at most kMaxValueDepth + 2.
void find_depths(Schema& schema) {
  for (bool changed = true; changed;) {
    changed = false;
    for (Shape& shape : schema.shapes) shape.depth = least_depth(schema, shape);
    for (Schema::Choice& choice : schema.choices) {
      for (const int shape : choice.shapes) {
        changed = changed || schema.shapes[shape].depth < choice.depth;
        choice.depth = std::min(choice.depth, schema.shapes[shape].depth);
      }
    }
  }
}

}  // namespace

int Schema::Shape::choice_of_item(int index) const {
  if (index >= count.highest) return kNothing;
  return index < static_cast<int>(first_items.size()) ? first_items[index] : others;
}

int Schema::Shape::choice_of_property(std::string_view name) const {
  const auto found = std::ranges::lower_bound(properties, name, std::less<>(), &Property::name);
  return found != properties.end() && found->name == name ? found->choice : others;
}

Schema compile_schema(std::string_view text, const std::string& source, SchemaOptions options) {
  if (text.size() > kMaxSchemaBytes) {
    fail("{} is longer than the limit of {} bytes; shorten it", source, kMaxSchemaBytes);
  }
  const JsonDocument document(text, source);
  Schema schema = Compiler(document.root(), text.size(), options).compile();
  find_depths(schema);
  return schema;
}

}  // namespace lockstep
