#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/json_scanners.h"
#include "text/grammar/key_set.h"
#include "text/grammar/schema.h"

namespace lockstep {

// Follows one JSON value under a schema, a byte at a time, and accepts a byte only if a valid
// ending remains. Copies are cheap. The schema must outlive it.
//
// JSON's nesting is plain from the bytes, so alternatives need no stacks of their own: each open
// value just keeps the shapes that it may still turn out to have.
class JsonMatcher {
 public:
  // About the most characters in a key that the schema does not list.
  static constexpr int kMaxKeyLength = 1024;

  explicit JsonMatcher(const Schema& schema, int max_key_length = kMaxKeyLength)
      : schema_(&schema), max_key_length_(max_key_length) {}

  // After a false from any of these, the matcher is of no more use.
  bool push(char byte);
  bool push(std::string_view bytes);
  // Says that a value ends here, which a number does not show by itself.
  bool end_value();

  bool complete() const;
  // The number of open arrays and objects.
  int depth() const { return level_ ? level_->depth : 0; }
  // How many characters that need no escape may come next, whichever they are.
  int free_characters() const;
  // Between the characters of a string or a key, moves the readings under patterns out of this
  // matcher. A run of characters that need no escape was allowed if it or one of them accepts it.
  std::vector<TextMatcher> take_patterns();

 private:
  using Shape = Schema::Shape;

  enum class Phase { kValue, kFirstMember, kNextKey, kKey, kColon, kString, kWord, kAfterValue };

  // An open array or object. Copies of a matcher share it, so a change makes a new one.
  struct Level {
    std::shared_ptr<const Level> outer;
    int depth = 0;
    bool is_object = false;
    std::vector<int> shapes;
    int members = 0;  // Finished ones.
    KeySet keys;      // Of an array: its items, where they must differ.
    std::string key;  // Of the value that is open.
  };

  // The open string or key, as one under a pattern.
  struct Reading {
    int shape = 0;
    TextMatcher text;
  };

  bool push_space(char byte);
  bool begin_value(char byte);
  bool push_string(char byte);
  void push_to_readings(char byte, bool after_backslash);
  bool push_word(char byte);
  bool finish_value(const std::vector<int>& shapes);
  bool begin_key();
  bool push_key(char byte);
  bool end_key();
  bool push_comma();
  bool close_level();

  bool fits(int choice) const;
  int next_choice(int shape) const;
  bool has_literal_from(const Shape& shape, const std::string& start) const;
  bool may_start(const Shape& shape, char byte) const;
  bool has_room_for(const Shape& shape, const Schema::Property* property) const;
  int rank_of_last_key(const Shape& shape) const;
  int64_t keys_after(const Shape& shape, int rank) const;
  bool has_listed_key(std::string_view start) const;
  bool has_unused_key(const Reading& reading, int64_t endings) const;
  bool takes_key(const Shape& shape, std::string_view key) const;
  bool takes_key(std::string_view key) const;
  Level& change_level();
  template <typename Test>
  bool keep_shapes(std::vector<int>& shapes, Test test) const;

  const Schema* schema_;
  int max_key_length_;
  std::shared_ptr<const Level> level_;
  Phase phase_ = Phase::kValue;
  int space_left_ = -1;  // In this run of whitespace; negative outside one.

  // Of the open key, string, number or literal.
  std::vector<int> shapes_;
  std::vector<Reading> readings_;  // Their shapes are not in `shapes_`.
  std::string text_;               // Of a string, only while it may be a literal.
  int characters_ = 0;
  bool may_be_unlisted_ = false;
  StringScanner string_;
  NumberScanner number_;
};

}  // namespace lockstep
