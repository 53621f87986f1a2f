#include "text/grammar/pattern_syntax.h"

#include <utf8proc.h>

#include <cctype>
#include <charconv>
#include <optional>
#include <utility>

#include "base/error.h"
#include "text/utf8.h"

namespace lockstep {
namespace {

CharacterSet merged(CharacterSet ranges) {
  std::ranges::sort(ranges);
  CharacterSet set;
  for (const CharacterRange& range : ranges) {
    if (set.empty() || range.first > set.back().last + 1) set.push_back(range);
    set.back().last = std::max(set.back().last, range.last);
  }
  return set;
}

CharacterSet all_but(const CharacterSet& set) {
  CharacterSet rest;
  char32_t next = 0;
  for (const CharacterRange& range : set) {
    if (range.first > next) rest.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  if (next <= kLastCharacter) rest.push_back({next, kLastCharacter});
  return rest;
}

// Empty unless `name` is a general category, such as L or Lu.
CharacterSet unicode_category(std::string_view name) {
  static const CharacterSet runs = [] {
    CharacterSet all = {{0, 0}};
    for (char32_t code = 1; code <= kLastCharacter; ++code) {
      if (utf8proc_category(code) != utf8proc_category(code - 1)) all.push_back({code, code});
      all.back().last = code;
    }
    return all;
  }();
  CharacterSet set;
  for (const CharacterRange& run : runs) {
    const std::string_view category = utf8proc_category_string(run.first);
    if (!name.empty() && category.starts_with(name)) set.push_back(run);
  }
  return merged(std::move(set));
}

class PatternParser {
 public:
  PatternParser(std::string_view pattern, Budget& budget) : rest_(pattern), budget_(budget) {}

  PatternNode parse() {
    PatternNode node = alternatives(0);
    if (!rest_.empty()) fail("closes a group that is not open; write `\\)`");
    return node;
  }

 private:
  // Each category stands for hundreds of ranges.
  static constexpr int kStepsPerCategory = 8192;

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t take_character() {
    if (rest_.empty()) fail("ends inside a class or an escape; complete it");
    const Utf8Character character = first_character(rest_);
    rest_.remove_prefix(character.length);
    return character.code;
  }

  std::string_view take_up_to(char closer) {
    const size_t at = rest_.find(closer);
    if (at == std::string_view::npos) fail("lacks a `{}`; add it", closer);
    const std::string_view text = rest_.substr(0, at);
    rest_.remove_prefix(at + 1);
    return text;
  }

  std::optional<int> take_count() {
    const size_t digits = std::min(rest_.find_first_not_of("0123456789"), rest_.size());
    if (digits == 0) return {};
    int count = kUnbounded - 1;
    std::from_chars(rest_.data(), rest_.data() + digits, count);
    rest_.remove_prefix(digits);
    return count;
  }

  static char32_t hexadecimal(std::string_view digits) {
    uint32_t code = kLastCharacter + 1;
    const char* end = digits.data() + digits.size();
    if (std::from_chars(digits.data(), end, code, 16).ptr != end || code > kLastCharacter) {
      fail("has an escape with a bad character code; correct it");
    }
    return code;
  }

  char32_t take_code(size_t digits) {
    if (take("{")) return hexadecimal(take_up_to('}'));
    const char32_t code = hexadecimal(rest_.size() < digits ? "" : rest_.substr(0, digits));
    rest_.remove_prefix(digits);
    return code;
  }

  PatternNode alternatives(int depth) {
    if (depth > kMaxGroupDepth) fail("nests groups over {} deep; nest fewer", kMaxGroupDepth);
    PatternNode node = {.kind = PatternNode::kAlternatives};
    do {
      PatternNode& sequence = node.parts.emplace_back();
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        sequence.parts.push_back(repeated(atom(depth)));
      }
    } while (take("|"));
    return node;
  }

  // A brace that starts no count stands for itself.
  std::optional<std::pair<int, int>> take_quantifier() {
    if (take("*")) return {{0, kUnbounded}};
    if (take("+")) return {{1, kUnbounded}};
    if (take("?")) return {{0, 1}};
    const std::string_view start = rest_;
    if (take("{")) {
      const std::optional<int> lowest = take_count();
      const std::optional<int> highest = take(",") ? take_count() : lowest;
      if ((lowest || highest) && take("}")) {
        if (!lowest) fail("has a count without its lower bound; write 0 there");
        return {{*lowest, highest.value_or(kUnbounded)}};
      }
    }
    rest_ = start;
    return {};
  }

  PatternNode repeated(PatternNode part) {
    const std::optional<std::pair<int, int>> count = take_quantifier();
    if (!count) return part;
    if (count->first > count->second) fail("has a count whose bounds are reversed; swap them");
    take("?");  // Being lazy changes which match is found, but not whether there is one.
    PatternNode node = {
        .kind = PatternNode::kRepeat, .lowest = count->first, .highest = count->second};
    node.parts.push_back(std::move(part));
    return node;
  }

  PatternNode atom(int depth) {
    if (take_quantifier()) fail("has a quantifier with nothing to repeat; remove or escape it");
    if (take("^") || take("\\A")) return {.kind = PatternNode::kBegin};
    if (take("$") || take("\\Z") || take("\\z")) return {.kind = PatternNode::kEnd};
    if (take("(")) return group(depth);
    PatternNode node = {.kind = PatternNode::kCharacter};
    if (take(".")) {
      node.characters = all_but({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}});
    } else {
      node.characters = take("[") ? bracketed() : character_or_escape();
    }
    return node;
  }

  PatternNode group(int depth) {
    PatternNode node;
    if (take("?=")) {
      node.kind = PatternNode::kAhead;
    } else if (take("?!")) {
      node.kind = PatternNode::kNotAhead;
    } else if (take("?<=") || take("?<!")) {
      fail("has a lookbehind, which is not enforced; write it without");
    } else if (take("?<") || take("?P<")) {
      take_up_to('>');
    } else if (take("?") && !take(":")) {
      fail("has flags or a kind of group that is not enforced; write it without");
    }
    node.parts.push_back(alternatives(depth + 1));
    if (!take(")")) fail("has an unclosed group; close it");
    return node;
  }

  CharacterSet bracketed() {
    const bool negated = take("^");
    const auto member = [&] {
      if (rest_.starts_with("[:") && rest_.substr(0, 10).find(":]") != std::string_view::npos) {
        fail("has a POSIX class, which is not enforced; list its characters");
      }
      return take("\\b") ? CharacterSet{{'\b', '\b'}} : character_or_escape();
    };
    const auto is_one = [](const CharacterSet& set) {
      return set.size() == 1 && set[0].first == set[0].last;
    };
    CharacterSet ranges;
    while (!take("]")) {
      CharacterSet part = member();
      if (is_one(part) && !rest_.starts_with("-]") && take("-")) {
        const CharacterSet last = member();
        if (!is_one(last) || last[0].last < part[0].first) fail("has a bad range; correct it");
        part[0].last = last[0].last;
      }
      ranges.insert(ranges.end(), part.begin(), part.end());
    }
    return negated ? all_but(merged(std::move(ranges))) : merged(std::move(ranges));
  }

  CharacterSet character_or_escape() {
    const bool escaped = take("\\");
    char32_t code = take_character();
    if (escaped && code < 128 && std::isalnum(static_cast<int>(code)) != 0) {
      const CharacterSet set = named_class(static_cast<char>(code | 0x20));
      if (!set.empty()) return code >= 'a' ? set : all_but(set);
      code = named_character(static_cast<char>(code));
    }
    return {{code, code}};
  }

  CharacterSet named_class(char letter) {
    if (letter == 'd') return {{'0', '9'}};
    if (letter == 'w') return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    if (letter == 's') {
      return {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680},
              {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F},
              {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
    }
    if (letter != 'p') return {};
    budget_.spend(kStepsPerCategory);
    CharacterSet set = unicode_category(take("{") ? take_up_to('}') : "");
    if (set.empty()) fail("has a `\\p` that names no general category; use one such as L or Nd");
    return set;
  }

  char32_t named_character(char letter) {
    const size_t control = std::string_view("tnvfr").find(letter);
    if (control != std::string_view::npos) return '\t' + control;
    if (letter == '0' && !take_count()) return 0;
    if (letter == 'x') return take_code(2);
    if (letter != 'u') fail("has `\\{}`, which is not enforced; write it without", letter);
    const char32_t code = take_code(4);
    const std::string_view start = rest_;
    if (code >> 10 == 0xD800 >> 10 && take("\\u")) {
      const char32_t second = take_code(4);
      if (second >> 10 == 0xDC00 >> 10) return 0x10000 + ((code & 0x3FF) << 10) + (second & 0x3FF);
    }
    rest_ = start;
    return code;
  }

  std::string_view rest_;
  Budget& budget_;
};

}  // namespace

PatternNode parse_pattern(std::string_view pattern, Budget& budget) {
  if (pattern.size() > kMaxPatternBytes) {
    fail("is longer than the limit of {} bytes; shorten it", kMaxPatternBytes);
  }
  if (find_invalid_utf8(pattern) != std::string_view::npos) fail("is not UTF-8; correct it");
  return PatternParser(pattern, budget).parse();
}

}  // namespace lockstep
