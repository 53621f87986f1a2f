#include "engram/token_map.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <optional>
#include <unordered_map>

namespace lockstep {
namespace {

using CodePoints = std::vector<utf8proc_int32_t>;

constexpr utf8proc_int32_t kReplacement = 0xFFFD;

std::optional<CodePoints> from_utf8(std::string_view bytes) {
  CodePoints text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const utf8proc_ssize_t length =
        utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()), bytes.size(),
                         &text.emplace_back());
    if (length <= 0) return std::nullopt;
    bytes.remove_prefix(length);
  }
  return text;
}

std::string to_utf8(std::span<const utf8proc_int32_t> text) {
  std::string bytes;
  for (const utf8proc_int32_t code : text) {
    std::array<utf8proc_uint8_t, 4> encoded{};
    const utf8proc_ssize_t length = utf8proc_encode_char(code, encoded.data());
    bytes.append(encoded.begin(), encoded.begin() + length);
  }
  return bytes;
}

// A name spells a printable byte as itself, and the 68 others, in order, from U+0100 on.
std::optional<char> byte_spelled_by(utf8proc_int32_t code) {
  if ((code > 0x20 && code < 0x7F) || (code > 0xA0 && code < 0x100 && code != 0xAD)) return code;
  if (code >= 0x100 && code <= 0x120) return code - 0x100;
  if (code >= 0x121 && code <= 0x142) return code - 0x121 + 0x7F;
  if (code == 0x143) return '\xAD';
  return std::nullopt;
}

// Nothing for a token that is not whole characters. A name with a character that spells no byte
// stands for itself.
std::optional<CodePoints> text_of(std::string_view name) {
  std::optional<CodePoints> spelling = from_utf8(name);
  if (!spelling) return std::nullopt;
  std::string bytes;
  for (const utf8proc_int32_t code : *spelling) {
    const std::optional<char> byte = byte_spelled_by(code);
    if (!byte) return spelling;
    bytes += *byte;
  }
  return from_utf8(bytes);
}

bool is_mark(utf8proc_int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC ||
         category == UTF8PROC_CATEGORY_ME;
}

// Unicode's White_Space: the separators and six controls.
bool is_white_space(utf8proc_int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP || (code >= '\t' && code <= '\r') || code == 0x85;
}

// NFKD without marks, in lower case, with one space for each run of space, tab, CR and LF.
CodePoints fold(const CodePoints& text) {
  constexpr auto kNfkd = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT);
  CodePoints folded;
  folded.reserve(text.size());
  for (const utf8proc_int32_t code : text) {
    std::array<utf8proc_int32_t, 18> parts;  // Unicode promises no longer decomposition
    const utf8proc_ssize_t count =
        std::min(utf8proc_decompose_char(code, parts.data(), parts.size(), kNfkd, nullptr),
                 std::ssize(parts));
    for (utf8proc_ssize_t i = 0; i < count; ++i) {
      const utf8proc_int32_t part = parts[i];
      if (is_mark(part)) continue;
      if (part != ' ' && part != '\t' && part != '\r' && part != '\n') {
        folded.push_back(utf8proc_tolower(part));
      } else if (folded.empty() || folded.back() != ' ') {
        folded.push_back(' ');
      }
    }
  }
  return folded;
}

}  // namespace

std::string engram_token_key(std::string_view name) {
  const std::optional<CodePoints> text = text_of(name);
  if (!text || std::ranges::count(*text, kReplacement) > 0) return std::string(name);

  const CodePoints folded = fold(*text);
  if (folded.size() == 1 && folded[0] == ' ') return " ";
  std::span<const utf8proc_int32_t> key = folded;
  while (!key.empty() && is_white_space(key.front())) key = key.subspan(1);
  while (!key.empty() && is_white_space(key.back())) key = key.first(key.size() - 1);
  return key.empty() ? to_utf8(*text) : to_utf8(key);
}

std::vector<int32_t> engram_token_map(std::span<const std::string> token_names) {
  std::unordered_map<std::string, int32_t> ids(token_names.size());
  std::vector<int32_t> map;
  map.reserve(token_names.size());
  for (const std::string& name : token_names) {
    const auto next = static_cast<int32_t>(ids.size());
    map.push_back(ids.try_emplace(engram_token_key(name), next).first->second);
  }
  return map;
}

}  // namespace lockstep
