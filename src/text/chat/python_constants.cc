#include "text/chat/python_constants.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/file.h"
#include "text/utf8.h"

namespace lockstep {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

struct Lexeme {
  enum Kind { kName, kString, kSign, kUnreadable };

  Kind kind;
  std::string text;

  bool is_sign(std::string_view signs) const {
    return kind == kSign && signs.find(text[0]) != kNotFound;
  }
};

// Nothing for the escapes that prompts have no use for: octal and named characters.
std::optional<std::string> unescape(std::string_view body) {
  constexpr std::string_view kLetters = "\\'\"abfnrtv";
  constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
  std::string text;
  for (size_t at = 0; at < body.size(); ++at) {
    if (body[at] != '\\' || at + 1 == body.size()) {
      text += body[at];
      continue;
    }
    const char letter = body[++at];
    const size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (const size_t index = kLetters.find(letter); index != kNotFound) {
      text += kMeanings[index];
    } else if (digits > 0) {
      const std::string_view hex = body.substr(at + 1, digits);
      uint32_t code = 0;
      const char* end = std::from_chars(hex.data(), hex.data() + hex.size(), code, 16).ptr;
      if (static_cast<size_t>(end - hex.data()) != digits || code > 0x10FFFF) return std::nullopt;
      append_character(code, text);
      at += digits;
    } else if (letter == 'N' || (letter >= '0' && letter <= '7')) {
      return std::nullopt;
    } else if (letter != '\n') {
      text += body.substr(at - 1, 2);
    }
  }
  return text;
}

// Takes a literal from the front of `rest`, which starts at its opening quote.
Lexeme take_string(std::string_view prefix, std::string_view& rest) {
  const std::string_view quote = rest.substr(0, rest.starts_with(std::string(3, rest[0])) ? 3 : 1);
  size_t end = quote.size();
  while (end < rest.size() && !rest.substr(end).starts_with(quote)) {
    end += rest[end] == '\\' ? 2 : 1;
  }
  if (end >= rest.size()) {
    rest = {};
    return {Lexeme::kUnreadable, ""};
  }
  const std::string_view body = rest.substr(quote.size(), end - quote.size());
  rest.remove_prefix(end + quote.size());

  std::optional<std::string> text;
  if (prefix == "r" || prefix == "R") text = body;
  if (prefix.empty() || prefix == "u" || prefix == "U") text = unescape(body);
  if (!text || find_invalid_utf8(*text) != kNotFound) return {Lexeme::kUnreadable, ""};
  return {Lexeme::kString, *text};
}

Lexeme take_lexeme(std::string_view& rest) {
  constexpr std::string_view kNameCharacters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  const std::string_view name = rest.substr(0, rest.find_first_not_of(kNameCharacters));
  rest.remove_prefix(name.size());
  if (rest.starts_with('"') || rest.starts_with('\'')) return take_string(name, rest);
  if (!name.empty()) return {Lexeme::kName, std::string(name)};
  Lexeme sign{Lexeme::kSign, std::string(1, rest[0])};
  rest.remove_prefix(1);
  return sign;
}

// A statement ends at the first end of line outside brackets and strings.
std::vector<Lexeme> take_statement(std::string_view& rest) {
  std::vector<Lexeme> lexemes;
  int64_t depth = 0;
  while (!rest.empty()) {
    const char c = rest[0];
    if (c == '#') {
      rest.remove_prefix(std::min(rest.find('\n'), rest.size()));
    } else if (rest.starts_with("\\\n")) {
      rest.remove_prefix(2);
    } else if (c == ' ' || c == '\t' || c == '\n') {
      rest.remove_prefix(1);
      if (c == '\n' && depth <= 0) break;
    } else {
      lexemes.push_back(take_lexeme(rest));
      if (lexemes.back().is_sign("([{")) ++depth;
      if (lexemes.back().is_sign(")]}")) --depth;
    }
  }
  return lexemes;
}

size_t find_sign(std::span<const Lexeme> lexemes, std::string_view signs) {
  size_t at = 0;
  while (at < lexemes.size() && !lexemes[at].is_sign(signs)) ++at;
  return at;
}

// The value of literals that are only grouped and added.
std::optional<std::string> evaluate(std::span<const Lexeme> expression) {
  std::optional<std::string> value;
  for (const Lexeme& lexeme : expression) {
    if (lexeme.is_sign("()+")) continue;
    if (lexeme.kind != Lexeme::kString) return std::nullopt;
    if (!value) value.emplace();
    *value += lexeme.text;
  }
  return value;
}

void read_entries(const std::string& dictionary, std::span<const Lexeme> entries,
                  PythonConstants& constants) {
  while (!entries.empty()) {
    const size_t end = find_sign(entries, ",}");
    if (end < 3 || entries[0].kind != Lexeme::kString || !entries[1].is_sign(":")) return;
    const std::optional<std::string> value = evaluate(entries.subspan(2, end - 2));
    if (!value) return;
    constants[dictionary + '.' + entries[0].text] = *value;
    entries = entries.subspan(std::min(end + 1, entries.size()));
  }
}

void read_assignment(std::span<const Lexeme> statement, PythonConstants& constants) {
  const size_t equals = find_sign(statement, "=");
  if (equals + 1 >= statement.size() || statement[0].kind != Lexeme::kName) return;
  if (!statement[1].is_sign("=:")) return;
  const std::span<const Lexeme> expression = statement.subspan(equals + 1);
  if (expression[0].is_sign("{")) {
    read_entries(statement[0].text, expression.subspan(1), constants);
  } else if (const std::optional<std::string> value = evaluate(expression)) {
    constants[statement[0].text] = *value;
  }
}

// Takes the rest of a Jinja statement, whose `{%` has been taken.
std::vector<Lexeme> take_jinja_statement(std::string_view& rest) {
  constexpr size_t kMostLexemes = 4096;
  std::vector<Lexeme> lexemes;
  if (rest.starts_with('-') || rest.starts_with('+')) rest.remove_prefix(1);
  while (lexemes.size() < kMostLexemes) {
    rest.remove_prefix(std::min(rest.find_first_not_of(" \t\n"), rest.size()));
    if (rest.empty()) break;
    if (rest.starts_with("%}") || rest.starts_with("-%}")) return lexemes;
    lexemes.push_back(take_lexeme(rest));
  }
  return {};
}

// `room` bounds all values together, since a name may be doubled again and again.
void read_jinja_set(std::span<Lexeme> statement, PythonConstants& constants, size_t& room) {
  if (statement.size() < 4 || statement[0].text != "set" || statement[1].kind != Lexeme::kName ||
      !statement[2].is_sign("=")) {
    return;
  }
  for (Lexeme& lexeme : statement.subspan(3)) {
    if (lexeme.is_sign("~")) lexeme.text = "+";
    const auto named = lexeme.kind == Lexeme::kName ? constants.find(lexeme.text) : constants.end();
    if (named == constants.end() || named->second.size() > room) continue;
    room -= named->second.size();
    lexeme = {Lexeme::kString, named->second};
  }
  if (const std::optional<std::string> value = evaluate(statement.subspan(3)))
    constants.emplace(statement[1].text, *value);
}

}  // namespace

PythonConstants read_python_constants(std::string_view source) {
  source = without_byte_order_mark(source);
  // Python reads CRLF as a line feed, inside strings too.
  std::string text(source);
  std::erase(text, '\r');

  PythonConstants constants;
  for (std::string_view rest = text; !rest.empty();) {
    const bool indented = rest[0] == ' ' || rest[0] == '\t';
    const std::vector<Lexeme> statement = take_statement(rest);
    if (!indented) read_assignment(statement, constants);
  }
  return constants;
}

PythonConstants read_jinja_constants(std::string_view source) {
  std::string text(source);
  std::erase(text, '\r');

  PythonConstants constants;
  size_t room = size_t{1} << 20;
  std::string_view rest = text;
  for (size_t brace; (brace = rest.find('{')) != kNotFound;) {
    rest.remove_prefix(brace + 1);
    if (rest.starts_with('#')) {
      rest.remove_prefix(std::min(rest.find("#}"), rest.size()));
    } else if (rest.starts_with('%')) {
      rest.remove_prefix(1);
      std::vector<Lexeme> statement = take_jinja_statement(rest);
      read_jinja_set(statement, constants, room);
    }
  }
  return constants;
}

}  // namespace lockstep
