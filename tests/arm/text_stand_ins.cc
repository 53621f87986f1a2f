// In place of PCRE2 and utf8proc, for a model with Engram tables, which folds its tokens' names.
// Only ASCII is folded here. That gives a synthetic vocabulary the right ids, and no other.

#include <utf8proc.h>

#include <algorithm>

#include "base/error.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/utf8.h"

namespace lockstep {

void PreTokenizer::add_pattern(std::string_view /*regex*/) {}

std::vector<std::string_view> PreTokenizer::split(std::string_view /*text*/) const {
  fail("this build cannot split text. Give it token ids.");
}

}  // namespace lockstep

utf8proc_ssize_t utf8proc_iterate(const utf8proc_uint8_t* str, utf8proc_ssize_t strlen,
                                  utf8proc_int32_t* codepoint_ref) {
  const lockstep::Utf8Character first =
      lockstep::first_character(std::string_view(reinterpret_cast<const char*>(str), strlen));
  if (first.state != lockstep::Utf8Character::kValid) return UTF8PROC_ERROR_INVALIDUTF8;
  *codepoint_ref = static_cast<utf8proc_int32_t>(first.code);
  return static_cast<utf8proc_ssize_t>(first.length);
}

utf8proc_ssize_t utf8proc_encode_char(utf8proc_int32_t codepoint, utf8proc_uint8_t* dst) {
  std::string bytes;
  lockstep::append_character(codepoint, bytes);
  std::ranges::copy(bytes, dst);
  return std::ssize(bytes);
}

utf8proc_ssize_t utf8proc_decompose_char(utf8proc_int32_t codepoint, utf8proc_int32_t* dst,
                                         utf8proc_ssize_t /*bufsize*/,
                                         utf8proc_option_t /*options*/, int* /*last_boundclass*/) {
  *dst = codepoint;
  return 1;
}

utf8proc_int32_t utf8proc_tolower(utf8proc_int32_t c) {
  return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

utf8proc_category_t utf8proc_category(utf8proc_int32_t codepoint) {
  return codepoint == ' ' ? UTF8PROC_CATEGORY_ZS : UTF8PROC_CATEGORY_LO;
}
