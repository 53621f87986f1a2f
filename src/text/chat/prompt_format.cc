#include "text/chat/prompt_format.h"

#include <utility>

#include "base/error.h"
#include "text/chat/dialect.h"
#include "text/chat/prompt_texts.h"
#include "text/chat/prompt_writer.h"
#include "text/chat/turns.h"
#include "text/control_tokens.h"
#include "text/json_field.h"
#include "text/python_json.h"
#include "text/utf8.h"

namespace lockstep {
namespace {

std::string respell(std::string_view json, std::string source) {
  return JsonDocument(json, std::move(source)).root().python_json();
}

int effort_number(const Conversation& conversation) {
  constexpr int kOfLevel[] = {50, 75, kMaxNumericEffort};
  return conversation.numeric_effort.value_or(kOfLevel[static_cast<int>(conversation.effort)]);
}

void check_numeric_effort(int effort, ChatFormat format) {
  if (!dialect_of(format).numeric_effort) {
    fail("the reasoning effort is {}, but only DeepSeek V4.1 takes a number; use low, high or max",
         effort);
  }
  if (effort < 1 || effort > kMaxNumericEffort) {
    fail("the reasoning effort is {}; give one from 1 to {}", effort, kMaxNumericEffort);
  }
}

// Writes one conversation.
class Renderer {
 public:
  Renderer(const Tokenizer& tokenizer, const PromptTexts& texts, ChatFormat format,
           const Conversation& conversation, size_t most_tokens)
      : texts_(texts),
        dialect_(dialect_of(format)),
        conversation_(conversation),
        turns_(arrange_turns(conversation, format)),
        out_(tokenizer, most_tokens) {}

  Prompt render() {
    out_.control(kBosToken);
    // The effort text and a leading system message share one mark.
    const bool has_system = !turns_.messages.empty() && turns_.messages[0].role == Role::kSystem;
    if (dialect_.marks_system && (conversation_.thinking || has_system)) out_.control(kSystemToken);
    if (conversation_.thinking) write_effort();
    const std::vector<bool> answered = answered_turns();
    for (size_t index = 0; index < turns_.messages.size(); ++index) {
      write_turn(index);
      if (answered[index]) write_ending(index);
    }
    if (conversation_.open_reply && !in_answer()) open_answer(conversation_.thinking);
    // With thinking on, the call can only be enforced once the reasoning has ended.
    if (conversation_.tool_choice == ToolChoice::kRequired && state_ == State::kContent) {
      open_calls();
      return {out_.finish(), ReplyStart::kToolCalls};
    }
    return {out_.finish(),
            state_ == State::kReasoning ? ReplyStart::kReasoning : ReplyStart::kContent};
  }

 private:
  // What the text so far ends in.
  enum class State { kPreamble, kQuestion, kReasoning, kContent, kClosed };

  bool is_last(size_t index) const { return index + 1 == turns_.messages.size(); }
  bool keeps_reasoning(size_t index) const {
    return conversation_.thinking && index >= turns_.first_with_reasoning;
  }

  bool in_answer() const { return state_ == State::kReasoning || state_ == State::kContent; }

  // For each turn, whether the assistant speaks next, reminders apart.
  std::vector<bool> answered_turns() const {
    std::vector<bool> answered(turns_.messages.size());
    bool next = conversation_.open_reply;
    for (size_t index = answered.size(); index-- > 0;) {
      answered[index] = next;
      const Role role = turns_.messages[index].role;
      if (role != Role::kLatestReminder) next = role == Role::kAssistant;
    }
    return answered;
  }

  void write_effort() {
    if (dialect_.numeric_effort) {
      write_text(PromptTexts::kEffortHead);
      out_.text(std::to_string(effort_number(conversation_)));
      write_text(PromptTexts::kEffortTail);
    } else if (conversation_.effort != Effort::kLow) {
      write_text(conversation_.effort == Effort::kMax ? PromptTexts::kMaxEffort
                                                      : PromptTexts::kHighEffort);
    }
  }

  void write_turn(size_t index) {
    const Message& message = turns_.messages[index];
    if (message.role == Role::kAssistant) {
      write_answer(index);
      return;
    }
    const bool later_system = message.role == Role::kSystem &&
                              (dialect_.marks_system ? index > 0 : state_ != State::kPreamble);
    if (later_system && dialect_.marks_system) out_.control(kSystemToken);
    if (message.role == Role::kLatestReminder) out_.control(kReminderToken);
    if (is_user_side(message.role)) out_.control(kUserToken);
    if (index == 0) {
      out_.text(message.content);  // An effort text brings its own ending.
    } else {
      out_.paragraph(message.content);
    }
    if (message.role == Role::kSystem || message.role == Role::kDeveloper) {
      write_declarations(message);
    }
    // A system message in mid-conversation awaits an answer as a user's does.
    if (is_user_side(message.role) || later_system) state_ = State::kQuestion;
  }

  void write_declarations(const Message& message) {
    if (!message.tools.empty()) {
      out_.text("\n\n");
      write_text(PromptTexts::kToolsHead);
      std::string_view separator;
      for (const Tool& tool : message.tools) {
        if (tool.listed) out_.text(std::exchange(separator, "\n")).text(describe_tool(tool));
      }
      write_text(PromptTexts::kToolsTail);
    }
    if (!message.response_schema.empty()) {
      out_.text("\n\n");
      write_text(PromptTexts::kSchemaHead);
      out_.text(respell(message.response_schema, "the response schema"));
      write_text(PromptTexts::kSchemaTail);
    }
  }

  void write_answer(size_t index) {
    const Message& message = turns_.messages[index];
    const bool continued = is_last(index) && conversation_.continue_last_message;
    // DeepSeek's encoder drops the opening along with a developer's question.
    const bool bare = index == 0 && turns_.lost_first_question;
    if (!in_answer() && !bare) open_answer(keeps_reasoning(index));
    if (state_ == State::kReasoning) {
      out_.paragraph(message.reasoning);
      if (continued && message.content.empty() && message.tool_calls.empty()) return;
      out_.control(kEndThinkToken);
    }
    if (bare) {
      out_.text(message.content);
    } else {
      out_.paragraph(message.content);
    }
    if (!message.tool_calls.empty()) {
      open_calls();
      for (const ToolCall& call : message.tool_calls) write_call(call);
      close_tag(dialect_.calls_tag);
    }
    const bool left_open = continued || message.omit_eos;
    if (!left_open) out_.control(kEosToken);
    state_ = left_open && is_last(index) ? State::kContent : State::kClosed;
  }

  // What follows a turn when the assistant speaks next.
  void write_ending(size_t index) {
    const std::string& task = turns_.messages[index].task;
    if (!task.empty()) {
      if (task == "action") open_answer(conversation_.thinking);
      out_.control(fmt::format("<｜{}｜>", task));
      state_ = State::kContent;
    } else if (state_ == State::kQuestion) {
      open_answer(keeps_reasoning(index));
    }
  }

  void open_answer(bool with_reasoning) {
    out_.control(kAssistantToken).control(with_reasoning ? kThinkToken : kEndThinkToken);
    state_ = with_reasoning ? State::kReasoning : State::kContent;
  }

  void open_calls() {
    out_.text("\n\n");
    open_tag(dialect_.calls_tag).text("\n");
  }

  void write_call(const ToolCall& call) {
    open_tag(fmt::format(R"({} name="{}")", dialect_.invoke_tag, call.name)).text("\n");
    std::unique_ptr<JsonDocument> arguments = try_parse_json(call.arguments);
    if (dialect_.loose_arguments && arguments && arguments->root().is_string()) {
      arguments = try_parse_json(arguments->root().string());
    }
    if (arguments && arguments->root().is_object()) {
      const auto members = arguments->root().members();
      for (const auto& [key, value] : members) {
        write_parameter(key, value.is_string(),
                        value.is_string() ? value.string() : value.python_json());
      }
      if (members.empty()) out_.text("\n");
    } else {
      write_parameter("arguments", true, call.arguments);
    }
    close_tag(dialect_.invoke_tag).text("\n");
  }

  void write_parameter(std::string_view key, bool is_string, std::string_view value) {
    open_tag(fmt::format(R"({} name="{}" string="{}")", dialect_.parameter_tag, key, is_string))
        .text(value);
    close_tag(dialect_.parameter_tag).text("\n");
  }

  PromptWriter& open_tag(std::string_view tag) {
    return out_.text("<").control(kDsmlToken).text(tag).text(">");
  }
  PromptWriter& close_tag(std::string_view tag) {
    return out_.text("</").control(kDsmlToken).text(tag).text(">");
  }
  void write_text(PromptTexts::Name name) { out_.markup(texts_.get(name)); }

  const PromptTexts& texts_;
  const Dialect& dialect_;
  const Conversation& conversation_;
  const Turns turns_;
  PromptWriter out_;
  State state_ = State::kPreamble;
};

}  // namespace

std::string describe_tool(const Tool& tool) {
  return fmt::format(R"({{"name": {}, "description": {}, "parameters": {}}})",
                     python_json_string(tool.name), python_json_string(tool.description),
                     respell(tool.parameters, "the schema of tool " + excerpt(tool.name)));
}

ChatFormat chat_format_of(const Tokenizer& tokenizer) {
  return tokenizer.find(kSystemToken) ? ChatFormat::kV41 : ChatFormat::kV4;
}

PromptFormat::PromptFormat(ChatFormat format, Tokenizer tokenizer, FindText find_text,
                           std::optional<ChatVersion> version)
    : format_(format),
      tokenizer_(std::move(tokenizer)),
      texts_(std::make_shared<PromptTexts>(format, std::move(find_text), version)) {}

std::vector<int32_t> PromptFormat::render(const Conversation& conversation) const {
  return render_prompt(conversation).tokens;
}

Prompt PromptFormat::render_prompt(const Conversation& conversation, size_t most_tokens) const {
  if (!texts_->version() && format_ == ChatFormat::kV4 &&
      chat_format_of(tokenizer_) == ChatFormat::kV41) {
    fail(
        "the model is DeepSeek V4, but its tokenizer is V4.1's; use the one that came with the "
        "weights");
  }
  if (conversation.numeric_effort) check_numeric_effort(*conversation.numeric_effort, format_);
  return Renderer(tokenizer_, *texts_, format_, conversation, most_tokens).render();
}

}  // namespace lockstep
