#include "text/chat/prompt_texts.h"

#include <algorithm>

#include "base/chat_guess.h"
#include "base/log.h"
#include "text/chat/dialect.h"
#include "text/chat/python_constants.h"
#include "text/control_tokens.h"
#include "text/json_field.h"

namespace lockstep {
namespace {

using Texts = PromptTexts::Texts;
using enum PromptTexts::Name;

constexpr const char* kStringsFile = "prompt_strings.json";

const char* encoder_file(ChatFormat format) {
  return format == ChatFormat::kV41 ? "encoding/encoding.py" : "encoding/encoding_dsv4.py";
}

struct Fallback {
  const char* subject;  // For the warning. Null where another text's warning covers this one.
  const char* text;     // With the fields of the encoder's templates.
};

constexpr Fallback kFallbacks[kCount] = {
    {"the tool section",
     "# Tools\n\nTo use tools, end your answer with a block of this form, with one invoke for each "
     "call:\n\n<｜DSML｜{tc_block_name}>\n<｜DSML｜{tool_call_tag_name} name=\"TOOL\">\n"
     "<｜DSML｜{tool_parameter_tag_name} name=\"KEY\" string=\"true\">VALUE"
     "</｜DSML｜{tool_parameter_tag_name}>\n"
     "</｜DSML｜{tool_call_tag_name}>\n</｜DSML｜{tc_block_name}>\n\n"
     "Write a value that is not a string as JSON, with string=\"false\". The tools are:\n\n"},
    {nullptr, "\n"},
    {"response formats", "Answer with JSON that fits this schema:\n"},
    {nullptr, ""},
    // Without the files, the checkpoint may be a preview, where this level adds nothing.
    {"high reasoning effort", ""},
    {"maximum reasoning effort",
     "Take as long as you need, and check each step before you answer.\n\n"},
    {"the reasoning effort", "Reasoning effort, from 1 to 100: "},
    {nullptr, "\n\n"},
};

Texts read_strings_file(const TextFile& file, ChatFormat format) {
  const JsonDocument document(file.contents, file.source);
  const auto find = [&](std::string_view key) -> std::optional<std::string> {
    const JsonField field = document.root()[key];
    if (!field.present()) return std::nullopt;
    return field.string();
  };
  Texts texts;
  texts[kToolsHead] = find(format == ChatFormat::kV41 ? "tools_head_v41" : "tools_head_v4");
  texts[kToolsTail] = find("tools_tail");
  texts[kSchemaHead] = find("response_format_head");
  if (texts[kSchemaHead]) texts[kSchemaTail] = "";
  if (dialect_of(format).numeric_effort) {
    if (const std::optional<std::string> line = find("effort_v41")) {
      constexpr std::string_view kField = "{N}";
      const size_t at = line->find(kField);
      if (at == std::string::npos)
        document.root()["effort_v41"].refuse("must hold {N}, where the number goes");
      texts[kEffortHead] = line->substr(0, at);
      texts[kEffortTail] = line->substr(at + kField.size());
    }
  } else if (find("effort_b")) {
    texts[kHighEffort] = find("effort_a");
    texts[kMaxEffort] = find("effort_b");
  } else if (find("effort_a")) {
    texts[kHighEffort] = "";
    texts[kMaxEffort] = find("effort_a");
  }
  return texts;
}

// Does what the encoder's `str.format` does. Nothing if a field is not one of its tokens or tags.
std::optional<std::string> fill_in_tokens(std::string_view pattern, ChatFormat format) {
  const Dialect& dialect = dialect_of(format);
  const std::pair<std::string_view, std::string_view> fields[] = {
      {"{{", "{"},
      {"}}", "}"},
      {"{dsml_token}", kDsmlToken},
      {"{tc_block_name}", dialect.calls_tag},
      {"{tool_call_tag_name}", dialect.invoke_tag},
      {"{tool_parameter_tag_name}", dialect.parameter_tag},
      {"{thinking_start_token}", kThinkToken},
      {"{thinking_end_token}", kEndThinkToken}};
  std::string text;
  while (true) {
    const size_t brace = pattern.find_first_of("{}");
    text += pattern.substr(0, brace);
    if (brace == std::string_view::npos) return text;
    pattern.remove_prefix(brace);
    const auto* field = std::find_if(std::begin(fields), std::end(fields), [&](const auto& pair) {
      return pattern.starts_with(pair.first);
    });
    if (field == std::end(fields)) return std::nullopt;
    text += field->second;
    pattern.remove_prefix(field->first.size());
  }
}

std::optional<std::string> constant_named(const PythonConstants& constants, std::string_view name) {
  const auto found = constants.find(name);
  if (found == constants.end()) return std::nullopt;
  return found->second;
}

Texts read_encoder_file(const TextFile& file, ChatFormat format) {
  const PythonConstants constants = read_python_constants(file.contents);
  const auto find = [&](std::string_view name) { return constant_named(constants, name); };
  Texts texts;
  const auto read_template = [&](std::string_view name, std::string_view field,
                                 PromptTexts::Name head, PromptTexts::Name tail) {
    const std::string pattern = find(name).value_or("");
    const size_t at = pattern.find(field);
    if (at == std::string::npos) return;
    texts[head] = fill_in_tokens(pattern.substr(0, at), format);
    texts[tail] = fill_in_tokens(pattern.substr(at + field.size()), format);
    if (!texts[head] || !texts[tail]) texts[head] = texts[tail] = std::nullopt;
  };
  read_template("TOOLS_TEMPLATE", "{tool_schemas}", kToolsHead, kToolsTail);
  read_template("response_format_template", "{schema}", kSchemaHead, kSchemaTail);
  read_template("REASONING_EFFORT_TEMPLATE", "{budget}", kEffortHead, kEffortTail);
  texts[kHighEffort] = find("REASONING_EFFORT_PROMPTS.high");
  texts[kMaxEffort] = find("REASONING_EFFORT_PROMPTS.max");
  if (!texts[kMaxEffort] && find("REASONING_EFFORT_MAX")) {
    texts[kHighEffort] = "";
    texts[kMaxEffort] = find("REASONING_EFFORT_MAX");
  }
  return texts;
}

// By the names that llama.cpp's templates give them.
Texts read_chat_template(const TextFile& file, ChatFormat format) {
  const PythonConstants constants = read_jinja_constants(file.contents);
  const auto find = [&](std::string_view name) { return constant_named(constants, name); };
  Texts texts;
  const std::optional<std::string> head = find("tools_header");
  const std::optional<std::string> tail = find("tools_footer");
  const std::string calls = fmt::format("<{}{}>", kDsmlToken, dialect_of(format).calls_tag);
  if (head && tail && head->find(calls) != std::string::npos) {
    texts[kToolsHead] = head;
    // The template ends every tool's line, where the encoder only parts them.
    texts[kToolsTail] = "\n" + *tail;
  }
  texts[kSchemaHead] = find("response_format_template");
  if (texts[kSchemaHead]) texts[kSchemaTail] = "";
  texts[kMaxEffort] = find("reasoning_effort_max");
  if (texts[kMaxEffort]) texts[kHighEffort] = find("reasoning_effort_high").value_or("");
  return texts;
}

struct TextSource {
  TextFile file;
  Texts texts;

  bool has_final_efforts() const {
    return !texts[kHighEffort].value_or("").empty() && texts[kMaxEffort];
  }
};

// In order of preference, so the encoder is last.
std::array<TextSource, 3> read_text_sources(const FindText& find, ChatFormat format) {
  const auto read = [&](std::string_view name, Texts (*reader)(const TextFile&, ChatFormat)) {
    TextSource source = {find(name), {}};
    if (source.file.found) source.texts = reader(source.file, format);
    return source;
  };
  return {read(kStringsFile, read_strings_file), read(kChatTemplateText, read_chat_template),
          read(encoder_file(format), read_encoder_file)};
}

// 0731 moved the previews' one effort text down a level, and put a stronger one above it.
void fit_efforts(ChatVersion version, Texts& texts) {
  const bool has_both = !texts[kHighEffort].value_or("").empty();
  if (version == ChatVersion::kV4Preview) {
    if (has_both) texts[kMaxEffort] = texts[kHighEffort];
    texts[kHighEffort] = "";
  } else if (!has_both) {
    texts[kHighEffort] = std::exchange(texts[kMaxEffort], std::nullopt);
  }
}

// `source` is the encoder's path.
std::string encoder_download(std::string_view source, ChatFormat format,
                             std::optional<ChatVersion> version) {
  constexpr const char* kRepositories[] = {"deepseek-ai/DeepSeek-V4-Flash",
                                           "deepseek-ai/DeepSeek-V4-Flash-0731",
                                           "deepseek-ai/DeepSeek-V4.1-Flash-1017"};
  if (format == ChatFormat::kV41) version = ChatVersion::kV41;
  const std::string_view name = encoder_file(format);
  if (source.ends_with(name)) source.remove_suffix(name.size());
  return fmt::format("hf download {} {} --local-dir \"{}\"",
                     version ? kRepositories[static_cast<int>(*version)] : "REPOSITORY", name,
                     source.empty() ? "." : source);
}

}  // namespace

void PromptTexts::read() const {
  Texts texts;
  std::array<TextSource, 3> sources = read_text_sources(find_, format_);
  for (TextSource& source : sources) {
    if (version_) fit_efforts(*version_, source.texts);
    for (size_t i = 0; i < texts.size(); ++i) {
      if (!texts[i]) texts[i] = source.texts[i];
    }
  }
  const TextFile& encoder = sources.back().file;
  encoder_fault_ = encoder.source + (encoder.found ? " lacks a text" : " is missing");
  encoder_download_ = encoder_download(encoder.source, format_, version_);
  texts_ = std::move(texts);
}

std::string PromptTexts::get(Name name) const {
  const std::lock_guard lock(mutex_);
  if (!texts_) read();
  std::optional<std::string>& text = (*texts_)[name];
  if (text) return *text;

  const Fallback& fallback = kFallbacks[name];
  if (fallback.subject != nullptr) {
    log_warning(
        "{}, so the prompt has {} for {}, and answers may be worse; download that file with "
        "`{}`, or add the text to {}",
        encoder_fault_, *fallback.text == '\0' ? "no text" : "Lockstep's own wording",
        fallback.subject, encoder_download_, kStringsFile);
  }
  return text.emplace(fill_in_tokens(fallback.text, format_).value());
}

std::string source_of_final_efforts(const FindText& find) {
  for (const TextSource& source : read_text_sources(find, ChatFormat::kV4)) {
    if (source.has_final_efforts()) return source.file.source;
  }
  return "";
}

}  // namespace lockstep
