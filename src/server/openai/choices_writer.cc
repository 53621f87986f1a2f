#include "server/openai/choices_writer.h"

#include <algorithm>

namespace lockstep {
namespace {

JsonText openai_usage(const Usage& usage) {
  return json_object(
      {{"prompt_tokens", usage.prompt_tokens},
       {"completion_tokens", usage.completion_tokens},
       {"total_tokens", usage.prompt_tokens + usage.completion_tokens},
       {"prompt_cache_hit_tokens", usage.cached_tokens},
       {"prompt_cache_miss_tokens", usage.prompt_tokens - usage.cached_tokens},
       {"prompt_tokens_details", json_object({{"cached_tokens", usage.cached_tokens}})},
       {"completion_tokens_details",
        json_object({{"reasoning_tokens", usage.reasoning_tokens},
                     {"accepted_prediction_tokens", usage.accepted_drafts},
                     {"rejected_prediction_tokens", usage.rejected_drafts}})}});
}

JsonText finish_reason(Finish finish, bool called_tools) {
  if (finish == Finish::kNone) return nullptr;
  if (finish == Finish::kLength) return "length";
  return called_tools ? "tool_calls" : "stop";
}

// As in vLLM: the stop string, or the stop token unless it is EOS.
JsonText stop_reason(const Output& output, const Engine& engine) {
  if (output.finish == Finish::kStopString) return output.detail;
  if (output.finish != Finish::kEnd || output.tokens.empty()) return nullptr;
  const int32_t token = output.tokens.back().id;
  return token == engine.info().eos_token ? JsonText() : JsonText(token);
}

}  // namespace

ChoicesWriter::ChoicesWriter(Names names, const JsonField& request, const ServedModel& model,
                             int choices)
    : names_(names),
      model_(model),
      id_(new_id(names.id_prefix)),
      returns_token_ids_(request["return_token_ids"].boolean_or(false)),
      usage_chunk_(request["stream_options"]["include_usage"].boolean_or(false)),
      usage_in_every_chunk_(request["stream_options"]["continuous_usage_stats"].boolean_or(false)),
      finished_(choices),
      unfinished_(choices) {}

JsonText ChoicesWriter::whole(std::span<const Output> choices, const Usage& total) {
  JsonText list = json_array();
  for (const Output& output : choices) list.push(whole_choice(output));
  return envelope(names_.object, list).add("usage", openai_usage(total));
}

void ChoicesWriter::keep_alive(Events& events) {
  const auto running = std::find(finished_.begin(), finished_.end(), false);
  const int index = static_cast<int>(running - finished_.begin());
  send(idle_choice(index), {.choice = index}, sent_total_, events);
}

void ChoicesWriter::end(const Usage& total, Events& events) {
  if (usage_chunk_) {
    events.add(
        envelope(names_.chunk_object, json_array()).add("usage", openai_usage(total)).text());
  }
  events.add("[DONE]");
}

void ChoicesWriter::fail(const ApiError& error, Events& events) {
  events.add(openai_error(error).text());
  events.add("[DONE]");
}

// Usage comes in a chunk of its own if asked for, as at OpenAI; else in the last, as at DeepSeek.
void ChoicesWriter::send(const JsonText& choice, const Output& output, const Usage& total,
                         Events& events) {
  if (output.finish != Finish::kNone) {
    finished_[output.choice] = true;
    --unfinished_;
  }
  sent_total_ = total;
  JsonText chunk = envelope(names_.chunk_object, json_array({choice}));
  if (usage_in_every_chunk_ || (unfinished_ == 0 && !usage_chunk_)) {
    chunk.add("usage", openai_usage(total));
  } else if (usage_chunk_) {
    chunk.add("usage", nullptr);
  }
  events.add(chunk.text());
}

JsonText ChoicesWriter::choice_of(const Output& output, const JsonMember& text,
                                  const JsonText& logprobs, bool called_tools) const {
  JsonText choice = json_object({{"index", output.choice},
                                 text,
                                 {"logprobs", logprobs},
                                 {"finish_reason", finish_reason(output.finish, called_tools)}});
  if (output.finish != Finish::kNone) choice.add("stop_reason", stop_reason(output, engine()));
  if (returns_token_ids_) {
    JsonText ids = json_array();
    for (const Token& token : output.tokens) ids.push(token.id);
    choice.add("token_ids", ids);
  }
  return choice;
}

JsonText ChoicesWriter::envelope(const char* object, const JsonText& choices) const {
  return json_object({{"id", id_},
                      {"object", object},
                      {"created", created_},
                      {"model", model_.name},
                      {"system_fingerprint", model_.fingerprint},
                      {"choices", choices}});
}

}  // namespace lockstep
