#include "text/grammar/json_matcher.h"

#include <algorithm>

namespace lockstep {
namespace {

using Shape = Schema::Shape;

constexpr int kIndentPerLevel = 4;

bool is_space(char byte) { return byte == ' ' || byte == '\n' || byte == '\t'; }

bool has_literal_from(const Shape& shape, const std::string& start) {
  const auto found = std::ranges::lower_bound(shape.literals, start);
  return found != shape.literals.end() && found->starts_with(start);
}

bool may_start(const Shape& shape, char byte) {
  if (byte == '{') return shape.kind == Shape::kObject;
  if (byte == '[') return shape.kind == Shape::kArray;
  if (shape.kind == Shape::kLiterals) return has_literal_from(shape, {byte});
  if (byte == '"') return shape.kind == Shape::kString;
  return shape.kind == Shape::kInteger || shape.kind == Shape::kNumber;
}

// Both are ascending.
bool intersect(const std::vector<int>& left, const std::vector<int>& right) {
  if (left.size() > right.size()) return intersect(right, left);
  return std::ranges::any_of(left, [&](int i) { return std::ranges::binary_search(right, i); });
}

}  // namespace

template <typename Test>
bool JsonMatcher::keep_shapes(std::vector<int>& shapes, Test test) const {
  std::erase_if(shapes, [&](int shape) { return !test(schema_->shapes[shape]); });
  return !shapes.empty();
}

bool JsonMatcher::push(char byte) {
  if (phase_ == Phase::kString) return push_string(byte);
  if (phase_ == Phase::kKey) return push_key(byte);
  if (phase_ == Phase::kWord) {
    if (!is_space(byte) && byte != ',' && byte != ']' && byte != '}') return push_word(byte);
    if (!end_value()) return false;
  }
  if (is_space(byte)) return push_space(byte);
  space_left_ = -1;

  const bool closes = level_ && byte == (level_->is_object ? '}' : ']');
  switch (phase_) {
    case Phase::kFirstMember:
      if (closes) return close_level();
      return level_->is_object ? byte == '"' && begin_key() : begin_value(byte);
    case Phase::kNextKey:
      return byte == '"' && begin_key();
    case Phase::kColon:
      phase_ = Phase::kValue;
      return byte == ':';
    case Phase::kAfterValue:
      return closes ? close_level() : level_ && byte == ',' && push_comma();
    default:
      return begin_value(byte);
  }
}

bool JsonMatcher::push(std::string_view bytes) {
  return std::ranges::all_of(bytes, [&](char byte) { return push(byte); });
}

bool JsonMatcher::end_value() {
  if (phase_ != Phase::kWord) return phase_ == Phase::kAfterValue;
  const auto is_whole = [&](const Shape& shape) {
    return shape.kind == Shape::kLiterals ? std::ranges::binary_search(shape.literals, text_)
                                          : number_.complete();
  };
  return keep_shapes(shapes_, is_whole) && finish_value(shapes_);
}

bool JsonMatcher::complete() const { return !level_ && JsonMatcher(*this).end_value(); }

int JsonMatcher::free_characters() const {
  if (!string_.between_characters()) return 0;
  int most = 0;
  if (phase_ == Phase::kKey && may_be_unlisted_) most = max_key_length_;
  if (phase_ == Phase::kString) {
    for (const int index : shapes_) {
      const Shape& shape = schema_->shapes[index];
      if (shape.kind == Shape::kString) most = std::max(most, shape.count.highest);
    }
  }
  return std::max(0, most - characters_);
}

// A run is one space, or a line break and an indent.
bool JsonMatcher::push_space(char byte) {
  if (!level_ || phase_ == Phase::kColon) return false;
  if (space_left_ >= 0) return byte != '\n' && space_left_-- > 0;
  space_left_ = byte == '\n' ? kIndentPerLevel * depth() : 0;
  return byte != '\t';
}

bool JsonMatcher::begin_value(char byte) {
  if (std::string_view("{[\"-0123456789tfn").find(byte) == std::string_view::npos) return false;
  std::vector<int> choices;
  if (level_) {
    for (const int shape : level_->shapes) choices.push_back(next_choice(shape));
  } else {
    choices.push_back(schema_->root);
  }
  std::ranges::sort(choices);
  choices.erase(std::unique(choices.begin(), choices.end()), choices.end());
  shapes_.clear();
  for (const int choice : choices) {
    for (const int index : schema_->choices[choice].shapes) {
      const Shape& shape = schema_->shapes[index];
      if (depth() + shape.depth <= kMaxValueDepth && may_start(shape, byte)) {
        shapes_.push_back(index);
      }
    }
  }
  if (shapes_.empty()) return false;
  std::ranges::sort(shapes_);
  shapes_.erase(std::unique(shapes_.begin(), shapes_.end()), shapes_.end());

  if (byte == '{' || byte == '[') {
    level_ = std::make_shared<Level>(Level{level_, depth() + 1, byte == '{', shapes_, 0, {}, {}});
    phase_ = Phase::kFirstMember;
    return true;
  }
  if (byte == '"') {
    phase_ = Phase::kString;
    text_ = byte;
    characters_ = 0;
    return true;
  }
  phase_ = Phase::kWord;
  text_.clear();
  number_ = {};
  return push_word(byte);
}

bool JsonMatcher::push_string(char byte) {
  const bool closes = byte == '"' && string_.between_characters();
  if (!closes) {
    if (string_.between_characters()) ++characters_;
    if (!string_.push(byte)) return false;
  }
  text_ += byte;
  bool may_be_literal = false;
  const auto goes_on = [&](const Shape& shape) {
    if (shape.kind == Shape::kString) {
      return closes ? characters_ >= shape.count.lowest : characters_ <= shape.count.highest;
    }
    if (!has_literal_from(shape, text_)) return false;
    return may_be_literal = true;
  };
  if (!keep_shapes(shapes_, goes_on)) return false;
  if (!may_be_literal) text_.clear();
  return !closes || finish_value(shapes_);
}

bool JsonMatcher::push_word(char byte) {
  text_ += byte;
  const bool is_number = number_.push(byte);
  return keep_shapes(shapes_, [&](const Shape& shape) {
    if (shape.kind == Shape::kLiterals) return has_literal_from(shape, text_);
    return is_number && (shape.kind == Shape::kNumber || number_.is_integer());
  });
}

// `shapes` are those that the value has.
bool JsonMatcher::finish_value(const std::vector<int>& shapes) {
  phase_ = Phase::kAfterValue;
  if (!level_) return true;
  Level& level = change_level();
  std::erase_if(level.shapes, [&](int shape) {
    return !intersect(shapes, schema_->choices[next_choice(shape)].shapes);
  });
  ++level.members;
  return true;
}

bool JsonMatcher::begin_key() {
  phase_ = Phase::kKey;
  text_ = '"';
  characters_ = 0;
  may_be_unlisted_ = takes_unlisted_keys();
  return may_be_unlisted_ || has_listed_key(text_);
}

bool JsonMatcher::push_key(char byte) {
  if (string_.between_characters()) {
    if (byte == '"') return end_key();
    // At the limit, only a key that cannot end here goes on.
    if (characters_++ >= max_key_length_ && takes_key(text_ + '"')) may_be_unlisted_ = false;
  }
  // Keys are compared as they are spelled, so none may have a second spelling.
  if (string_.after_backslash() && (byte == 'u' || byte == '/')) may_be_unlisted_ = false;
  text_ += byte;
  return string_.push(byte) && (may_be_unlisted_ || has_listed_key(text_));
}

bool JsonMatcher::end_key() {
  text_ += '"';
  if (!takes_key(text_)) return false;
  Level& level = change_level();
  level.keys = level.keys.with(text_);
  level.key = text_;
  phase_ = Phase::kColon;
  return keep_shapes(level.shapes,
                     [&](const Shape& shape) { return fits(shape.choice_of_property(text_)); });
}

bool JsonMatcher::push_comma() {
  phase_ = level_->is_object ? Phase::kNextKey : Phase::kValue;
  if (level_->is_object) return takes_unlisted_keys() || has_listed_key("");
  return std::ranges::any_of(level_->shapes, [&](int shape) { return fits(next_choice(shape)); });
}

bool JsonMatcher::close_level() {
  const auto is_given = [&](const Schema::Property& property) {
    return level_->keys.contains(property.name);
  };
  const auto is_whole = [&](const Shape& shape) {
    return level_->members >= shape.count.lowest && std::ranges::all_of(shape.required, is_given);
  };
  shapes_ = level_->shapes;
  if (!keep_shapes(shapes_, is_whole)) return false;
  level_ = std::shared_ptr(level_->outer);
  return finish_value(shapes_);
}

bool JsonMatcher::fits(int choice) const {
  return depth() + schema_->choices[choice].depth <= kMaxValueDepth;
}

// What this shape of the open level asks of the member that is open, or next.
int JsonMatcher::next_choice(int shape) const {
  return level_->is_object ? schema_->shapes[shape].choice_of_property(level_->key)
                           : schema_->shapes[shape].choice_of_item(level_->members);
}

bool JsonMatcher::takes_unlisted_keys() const {
  return std::ranges::any_of(level_->shapes,
                             [&](int shape) { return fits(schema_->shapes[shape].others); });
}

bool JsonMatcher::has_listed_key(std::string_view start) const {
  for (const int shape : level_->shapes) {
    const std::vector<Schema::Property>& properties = schema_->shapes[shape].properties;
    auto next = std::ranges::lower_bound(properties, start, std::less<>(), &Schema::Property::name);
    for (; next != properties.end() && next->name.starts_with(start); ++next) {
      if (fits(next->choice) && !level_->keys.contains(next->name)) return true;
    }
  }
  return false;
}

bool JsonMatcher::takes_key(std::string_view key) const {
  return !level_->keys.contains(key) && std::ranges::any_of(level_->shapes, [&](int shape) {
    return fits(schema_->shapes[shape].choice_of_property(key));
  });
}

JsonMatcher::Level& JsonMatcher::change_level() {
  const auto copy = std::make_shared<Level>(*level_);
  level_ = copy;
  return *copy;
}

}  // namespace lockstep
