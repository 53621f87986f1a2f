#include "text/chat/thinking_fields.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "text/chat/choose.h"
#include "text/chat/dialect.h"

namespace lockstep {
namespace {

constexpr const char* kDefaultsSource = "--default-chat-template-kwargs";

// Empty for "none".
std::optional<Effort> read_effort_word(const JsonField& level, ChatFormat format) {
  // As on DeepSeek's API.
  const Effort xhigh = dialect_of(format).numeric_effort ? Effort::kHigh : Effort::kMax;
  return choose<std::optional<Effort>>(level, {{"none", std::nullopt},
                                               {"minimal", Effort::kLow},
                                               {"low", Effort::kLow},
                                               {"medium", Effort::kHigh},
                                               {"high", Effort::kHigh},
                                               {"xhigh", xhigh},
                                               {"max", Effort::kMax},
                                               {"ultra", Effort::kMax}});
}

// Takes 50.0 too, as some encoders write every number so.
int read_effort_number(const JsonField& level, ChatFormat format) {
  if (!dialect_of(format).numeric_effort) {
    level.refuse("must be a word such as low, high or max; only DeepSeek V4.1 takes a number");
  }
  const double number = level.number(1, kMaxNumericEffort);
  if (number != std::floor(number)) level.refuse("must be a whole number");
  return static_cast<int>(number);
}

// A level turns thinking on, and "none" turns it off.
void read_level(const JsonField& level, ChatFormat format, Conversation& conversation) {
  if (level.present()) conversation.thinking = read_effort(level, format, conversation);
}

void read_switch(const JsonField& field, Conversation& conversation) {
  conversation.thinking = field.boolean_or(conversation.thinking);
}

void read_template_switches(const JsonField& options, Conversation& conversation) {
  conversation.drop_thinking = options["drop_thinking"].boolean_or(conversation.drop_thinking);
  conversation.drop_developer = options["drop_developer"].boolean_or(conversation.drop_developer);
  if (const JsonField mode = options["thinking_mode"]; mode.present()) {
    conversation.thinking = choose<bool>(mode, {{"thinking", true}, {"chat", false}});
  }
  read_switch(options["enable_thinking"], conversation);
  read_switch(options["thinking"], conversation);
}

// The server's effort says how hard to think, and not whether to.
void read_server_defaults(const ChatSettings& settings, Conversation& conversation) {
  const JsonDocument defaults(settings.template_kwargs, kDefaultsSource);
  if (!read_effort(defaults.root()["reasoning_effort"], settings.format, conversation)) {
    conversation.thinking = false;
  }
  read_template_switches(defaults.root(), conversation);
}

}  // namespace

bool read_effort(const JsonField& level, ChatFormat format, Conversation& conversation) {
  std::optional<Effort> effort = Effort::kHigh;
  conversation.numeric_effort.reset();
  if (level.is_string()) {
    effort = read_effort_word(level, format);
  } else if (level.present()) {
    conversation.numeric_effort = read_effort_number(level, format);
  }
  conversation.effort = effort.value_or(Effort::kLow);
  return effort.has_value();
}

// Later lines overrule earlier ones.
void read_thinking(const JsonField& request, const ChatSettings& settings, bool by_default,
                   Conversation& conversation) {
  const ChatFormat format = settings.format;
  conversation.thinking = by_default;
  read_server_defaults(settings, conversation);
  // DeepSeek's API gave the two modes these names.
  const std::string model = request["model"].is_string() ? request["model"].string() : "";
  if (model == "deepseek-chat") conversation.thinking = false;
  if (model == "deepseek-reasoner") conversation.thinking = true;

  const JsonField options = request["chat_template_kwargs"];
  const JsonField reasoning = request["reasoning"];
  read_level(options["reasoning_effort"], format, conversation);
  if (reasoning.present() && !reasoning.is_boolean()) {
    read_level(reasoning.is_string() ? reasoning : reasoning["effort"], format, conversation);
  }
  read_level(request["reasoning_effort"], format, conversation);

  if (reasoning.is_boolean()) read_switch(reasoning, conversation);
  if (reasoning.is_object()) read_switch(reasoning["enabled"], conversation);
  if (const JsonField think = request["think"]; think.is_string()) {
    read_level(think, format, conversation);
  } else {
    read_switch(think, conversation);
  }
  read_switch(request["enable_thinking"], conversation);
  read_template_switches(options, conversation);
  if (const JsonField thinking = request["thinking"]; thinking.is_boolean()) {
    read_switch(thinking, conversation);
  } else if (thinking.present()) {
    conversation.thinking = choose<bool>(
        thinking["type"],
        {{"enabled", true}, {"adaptive", true}, {"between_tools", true}, {"disabled", false}});
  }
}

void check_template_kwargs(const ChatSettings& settings) {
  constexpr std::string_view kKeys[] = {"thinking",         "enable_thinking", "thinking_mode",
                                        "reasoning_effort", "drop_thinking",   "drop_developer"};
  const JsonDocument defaults(settings.template_kwargs, kDefaultsSource);
  for (const auto& [key, value] : defaults.root().members()) {
    if (std::ranges::count(kKeys, key) > 0) continue;
    value.refuse(
        "is not known; use thinking, enable_thinking, thinking_mode, reasoning_effort, "
        "drop_thinking or drop_developer");
  }
  Conversation conversation;
  read_server_defaults(settings, conversation);
}

}  // namespace lockstep
