#include "text/chat/content_parts.h"

#include <mutex>
#include <set>

#include "base/file.h"
#include "base/log.h"
#include "text/python_json.h"
#include "text/utf8.h"

namespace lockstep {
namespace {

std::optional<std::string> decode_base64(std::string_view data) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t bits = 0;
  int count = 0;
  for (const char digit : data) {
    if (digit == '=' || digit == '\n' || digit == '\r') continue;
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) return std::nullopt;
    bits = bits << 6 | static_cast<uint32_t>(value);
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return bytes;
}

std::optional<std::string> text_of_file(const JsonField& file) {
  if (!file.is_object() || !file["file_data"].is_string()) return std::nullopt;
  const std::optional<std::string> contents = decode_text_file(file["file_data"].string());
  if (!contents) return std::nullopt;
  std::string text = file["filename"].string_or("");
  append_paragraph(*contents, text);
  return text;
}

std::optional<std::string> text_of_part(const JsonField& part) {
  if (part.is_string()) return part.string();
  const std::string& type = part["type"].string();
  if (type == "refusal") return part["refusal"].string();
  if (type == "file") return text_of_file(part["file"]);
  if (type == "input_file") return text_of_file(part);
  if (type == "text" || type.ends_with("_text") || part["text"].is_string()) {
    return part["text"].string();
  }
  return std::nullopt;
}

// Absent for any other part.
JsonField reasoning_in(const JsonField& part) {
  return part[part["type"].string() == "reasoning" ? "text" : "thinking"];
}

}  // namespace

void append_paragraph(std::string_view text, std::string& to) {
  if (!to.empty() && !text.empty()) to += "\n\n";
  to += text;
}

void note_skipped(std::string_view what, std::string_view type) {
  // Clients choose the types, so there may be any number.
  constexpr size_t kMostNotes = 256;
  static std::mutex mutex;
  static std::set<std::string> noted;
  const std::string subject = fmt::format("{} {}", what, python_json_string(excerpt(type)));
  const std::lock_guard lock(mutex);
  if (noted.size() < kMostNotes && noted.insert(subject).second) {
    log_warning("skipped the {}, which this server cannot run or read; this is said once", subject);
  }
}

std::string unreadable_part(const JsonField& part, bool refuse) {
  const std::string type = excerpt(part["type"].string());
  if (refuse) {
    part["type"].refuse(
        fmt::format("is \"{}\", but the model reads only text; remove the part", type));
  }
  note_skipped("part", type);
  return fmt::format("[Unsupported {}]", type);
}

std::optional<std::string> decode_text_file(std::string_view data) {
  if (data.starts_with("data:")) data.remove_prefix(data.find(',') + 1);
  // Clients' media types are guesses, so the bytes decide.
  const std::optional<std::string> bytes = decode_base64(data);
  if (!bytes || bytes->starts_with("%PDF") || bytes->find('\0') != std::string::npos ||
      find_invalid_utf8(*bytes) != std::string::npos) {
    return std::nullopt;
  }
  return std::string(without_byte_order_mark(*bytes));
}

std::vector<std::string> read_parts(const JsonField& content, bool is_new_input,
                                    const ChatSettings& settings, std::string* reasoning) {
  if (!content.present() || content.is_string()) return {content.string_or("")};
  if (!content.is_array()) content.refuse("must be a string or an array of parts");
  const std::vector<JsonField> parts = content.items();
  std::vector<std::string> texts;
  std::vector<std::pair<size_t, const JsonField*>> unreadable;
  bool has_text = false;
  for (const JsonField& part : parts) {
    if (reasoning != nullptr && part.is_object() && reasoning_in(part).is_string()) {
      append_paragraph(reasoning_in(part).string(), *reasoning);
      continue;
    }
    std::optional<std::string> text = text_of_part(part);
    if (!text) unreadable.emplace_back(texts.size(), &part);
    texts.push_back(std::move(text).value_or(""));
    has_text = has_text || !texts.back().empty();
  }
  for (const auto& [index, part] : unreadable) {
    texts[index] = unreadable_part(*part, is_new_input && refuses_unreadable(has_text, settings));
  }
  return texts;
}

}  // namespace lockstep
