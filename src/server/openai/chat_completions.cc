#include "server/openai/chat_completions.h"

#include <algorithm>

#include "base/error.h"
#include "server/fields.h"
#include "server/openai/choices_writer.h"
#include "server/openai/token_scores.h"
#include "text/chat/chat_request.h"
#include "text/chat/dialect.h"
#include "text/chat/tool_names.h"

namespace lockstep {
namespace {

class ChatWriter final : public ChoicesWriter {
 public:
  ChatWriter(const JsonField& request, const ServedModel& model, const Sampling& sampling,
             bool thinking)
      : ChoicesWriter({"chatcmpl-", "chat.completion", "chat.completion.chunk"}, request, model,
                      sampling.n),
        thinking_(thinking),
        with_logprobs_(sampling.logprobs.has_value()),
        namespaced_(namespaced_tools(request, model.engine.info().chat_format)),
        calls_(sampling.n) {}

  void begin(const Usage& total, Events& events) override {
    const JsonText role = json_object({{"role", "assistant"}, {"content", ""}});
    for (int index = 0; index < choices(); ++index) send_delta(role, index, total, events);
  }

  // The tokens and the finish reason go with the last of an output's deltas.
  void add(const Output& output, const Usage& total, Events& events) override {
    std::vector<JsonText> deltas = deltas_of(output);
    const bool lists_tokens = with_logprobs_ || returns_token_ids();
    if (output.finish != Finish::kNone || (deltas.empty() && lists_tokens)) {
      deltas.push_back(json_object());
    }
    if (deltas.empty()) return;
    for (size_t i = 0; i + 1 < deltas.size(); ++i) {
      send_delta(deltas[i], output.choice, total, events);
    }
    const bool called = calls_[output.choice] > 0;
    send(choice_of(output, {"delta", deltas.back()}, logprobs_of(output), called), output, total,
         events);
  }

 private:
  JsonText whole_choice(const Output& output) override {
    const Reply& reply = output.reply;
    const bool called = !reply.tool_calls.empty();
    JsonText message =
        json_object({{"role", "assistant"},
                     {"content", called ? string_or_null(reply.content) : reply.content},
                     {"refusal", nullptr}});
    if (thinking_) message.add("reasoning_content", reply.reasoning);
    if (called) {
      JsonText calls = json_array();
      for (const ToolCall& call : reply.tool_calls)
        calls.push(describe_chat_call(call.name, call.arguments, namespaced_));
      message.add("tool_calls", calls);
    }
    return choice_of(output, {"message", message}, logprobs_of(output), called);
  }

  JsonText idle_choice(int index) const override {
    return choice_of({.choice = index}, {"delta", json_object()}, nullptr);
  }

  void send_delta(const JsonText& delta, int index, const Usage& total, Events& events) {
    const Output nothing{.choice = index};
    send(choice_of(nothing, {"delta", delta}, nullptr), nothing, total, events);
  }

  // Clients expect a delta to be of one kind.
  std::vector<JsonText> deltas_of(const Output& output) {
    const Reply& reply = output.reply;
    std::vector<JsonText> deltas;
    if (!reply.reasoning.empty()) {
      deltas.push_back(json_object({{"content", nullptr}, {"reasoning_content", reply.reasoning}}));
    }
    if (!reply.content.empty()) {
      deltas.push_back(json_object({{"content", reply.content}}));
      if (thinking_) deltas.back().add("reasoning_content", nullptr);
    }
    for (const ToolCall& call : reply.tool_calls) {
      const int index = calls_[output.choice]++;
      const JsonText arguments =
          json_object({{"function", json_object({{"arguments", call.arguments}})}});
      for (JsonText part : {describe_chat_call(call.name, "", namespaced_), arguments}) {
        deltas.push_back(json_object({{"tool_calls", json_array({part.add("index", index)})}}));
      }
    }
    return deltas;
  }

  JsonText logprobs_of(const Output& output) const {
    if (!with_logprobs_) return nullptr;
    JsonText content = json_array();
    JsonText reasoning = json_array();
    for (const Token& token : output.tokens) {
      (token.reasoning ? reasoning : content).push(describe_score(token, engine()));
    }
    JsonText logprobs = json_object({{"content", content}, {"refusal", nullptr}});
    if (thinking_) logprobs.add("reasoning_content", reasoning);
    return logprobs;
  }

  const bool thinking_;
  const bool with_logprobs_;
  const std::set<std::string> namespaced_;
  std::vector<int> calls_;  // sent so far, by choice
};

// Before the first user message, OpenAI's `developer` means `system`. DeepSeek's own role of that
// name is a question, which the template drops once a later one is asked.
void read_developer_as_system(std::vector<Message>& messages, ChatFormat format) {
  const auto first = std::ranges::find_if(messages, [](const Message& message) {
    return message.role != Role::kSystem && message.role != Role::kDeveloper;
  });
  if (first == messages.end() || first->role != Role::kUser) return;
  for (auto message = messages.begin(); message != first; ++message) {
    if (message->role != Role::kDeveloper) continue;
    message->role = Role::kSystem;
    if (message != messages.begin() && !dialect_of(format).marks_system)
      message->content.insert(0, "\n\n");
  }
}

void read_chat_sampling(const JsonField& request, Sampling& sampling) {
  sampling.n = read_integer(request["n"], 1, kMaxChoices).value_or(1);
  sampling.stop = read_stop_strings(request["stop"]);
  for (const char* name : {"max_tokens", "max_completion_tokens"}) {
    if (const auto limit = read_token_limit(request[name], 1)) sampling.max_tokens = limit;
  }
  const int top = read_integer(request["top_logprobs"], 0, kMaxTopLogprobs).value_or(0);
  if (request["logprobs"].boolean_or(false)) {
    sampling.logprobs = top;
  } else if (top > 0) {
    request["top_logprobs"].refuse("needs `logprobs` to be true");
  }
}

}  // namespace

Conversation read_chat_completions_request(const JsonField& request, ChatFormat format) {
  Conversation conversation = read_chat_request(request, format);
  read_developer_as_system(conversation.messages, format);
  return conversation;
}

JsonText describe_chat_call(const std::string& name, std::string_view arguments,
                            const std::set<std::string>& namespaced) {
  JsonText call = json_object({{"id", new_id("call_")}, {"type", "function"}});
  std::string_view own_name = name;
  if (namespaced.contains(name)) {
    const size_t end = name.find(kNamespaceSeparator);
    call.add("namespace", own_name.substr(0, end));
    own_name.remove_prefix(end + kNamespaceSeparator.size());
  }
  return call.add("function", json_object({{"name", own_name}, {"arguments", arguments}}));
}

Job chat_completions_job(const JsonField& request, const ServedModel& model) {
  if (request["functions"].present()) request["functions"].refuse("is obsolete; send `tools`");
  for (const JsonField& kind : request["modalities"].items()) {
    if (kind.string() != "text")
      kind.refuse("is not text, and the model writes nothing else; remove it");
  }
  Conversation conversation =
      read_chat_completions_request(request, model.engine.info().chat_format);
  const bool thinking = conversation.thinking;

  Job job;
  job.stream = request["stream"].boolean_or(false);
  job.requests.push_back(
      conversation_request(std::move(conversation), request, model.engine.info()));
  Sampling& sampling = job.requests.front().sampling;
  read_chat_sampling(request, sampling);
  job.writer = std::make_unique<ChatWriter>(request, model, sampling, thinking);
  return job;
}

}  // namespace lockstep
