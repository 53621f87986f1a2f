#include "server/record.h"

#include <fmt/format.h>

#include <string_view>

namespace lockstep {
namespace {

std::string printable(std::string_view text) {
  constexpr size_t kMaxLength = 100;
  std::string out;
  for (const unsigned char c : text.substr(0, kMaxLength)) {
    out += c > ' ' && c < 0x7F ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02X}", c);
  }
  return out.empty() ? "-" : out;
}

const char* name_of(Finish finish) {
  constexpr const char* kNames[] = {"none", "end", "stop", "length", "cancelled", "error"};
  return kNames[static_cast<int>(finish)];
}

// The prompt is computed from `cached_tokens` on. Up to `matched_tokens` it had been seen before.
std::string describe_miss(const Usage& usage) {
  if (usage.start_seconds == 0) return "";  // It never left the queue.
  const bool lost = usage.matched_tokens > usage.cached_tokens;
  return fmt::format(
      " miss_at={} miss_cause={}", usage.cached_tokens,
      lost ? fmt::format("no_state_kept(seen_to={})", usage.matched_tokens) : "new_tokens");
}

std::string describe(const Usage& usage, Finish finish) {
  std::string text = fmt::format(" prompt={} cached={}{} completion={} drafts={}/{} finish={}",
                                 usage.prompt_tokens, usage.cached_tokens, describe_miss(usage),
                                 usage.completion_tokens, usage.accepted_drafts,
                                 usage.accepted_drafts + usage.rejected_drafts, name_of(finish));
  if (usage.completion_tokens > 0) {
    text += fmt::format(" queued={:.3f}s first_token={:.3f}s", usage.start_seconds,
                        usage.first_token_seconds);
  }
  const double decoding = usage.total_seconds - usage.first_token_seconds;
  if (usage.completion_tokens > 1 && decoding > 0) {
    text += fmt::format(" decode={:.1f}tok/s", (usage.completion_tokens - 1) / decoding);
  }
  return text;
}

}  // namespace

std::string log_line(const Record& record) {
  std::string line = fmt::format("{} {} {} {:.3f}s", printable(record.method),
                                 printable(record.path), record.status, record.seconds);
  if (!record.error_code.empty()) line += " error=" + record.error_code;
  if (record.usage) line += describe(*record.usage, record.finish);
  return line;
}

}  // namespace lockstep
