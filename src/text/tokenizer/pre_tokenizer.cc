#include "text/tokenizer/pre_tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <cstdint>
#include <new>

#include "base/error.h"
#include "text/tokenizer/stand_ins.h"

namespace lockstep {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

std::string describe(int error) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(error, message, sizeof(message));
  return reinterpret_cast<const char*>(message);
}

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

class PreTokenizer::Pattern {
 public:
  explicit Pattern(std::string_view regex) {
    int error = 0;
    size_t offset = 0;
    code_.reset(pcre2_compile(units(regex), regex.size(),
                              PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C,
                              &error, &offset, nullptr));
    if (!code_) fail("{} at offset {}", describe(error), offset);
    if (!context_) throw std::bad_alloc();
    // Where the JIT is not available, matching falls back to the interpreter.
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
    // One run of many megabytes of spaces passes the default limit.
    pcre2_set_match_limit(context_.get(), UINT32_MAX);
  }

  std::vector<std::string_view> split(const std::vector<std::string_view>& pieces) const {
    const Owned<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    if (!match) throw std::bad_alloc();
    const size_t* bounds = pcre2_get_ovector_pointer(match.get());
    std::vector<std::string_view> parts;
    for (const std::string_view piece : pieces) {
      size_t at = 0;
      while (at < piece.size() && find(piece, at, match.get()) && bounds[1] > at) {
        if (bounds[0] > at) parts.push_back(piece.substr(at, bounds[0] - at));
        parts.push_back(piece.substr(bounds[0], bounds[1] - bounds[0]));
        at = bounds[1];
      }
      if (at < piece.size()) parts.push_back(piece.substr(at));
    }
    return parts;
  }

 private:
  bool find(std::string_view text, size_t start, pcre2_match_data* match) const {
    // Checking the UTF-8 again at every match would take quadratic time.
    const auto run = [&](uint32_t options) {
      return pcre2_match(code_.get(), units(text), text.size(), start,
                         PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY | options, match, context_.get());
    };
    int result = run(0);
    // The JIT's stack is small and fixed, while the interpreter's grows on the heap.
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = run(PCRE2_NO_JIT);
    if (result < 0 && result != PCRE2_ERROR_NOMATCH) {
      fail("the tokenizer cannot split this text ({}); shorten its longest word", describe(result));
    }
    return result >= 0;
  }

  Owned<pcre2_code> code_{nullptr, pcre2_code_free};
  Owned<pcre2_match_context> context_{pcre2_match_context_create(nullptr),
                                      pcre2_match_context_free};
};

void PreTokenizer::add_pattern(std::string_view regex) {
  patterns_.push_back(std::make_shared<Pattern>(regex));
}

std::vector<std::string_view> PreTokenizer::split(std::string_view text) const {
  if (text.empty()) return {};
  const std::string subject = with_stand_ins(text);
  std::vector<std::string_view> words = {subject};
  for (const auto& pattern : patterns_) words = pattern->split(words);
  for (std::string_view& word : words) {
    word = text.substr(word.data() - subject.data(), word.size());
  }
  return words;
}

}  // namespace lockstep
