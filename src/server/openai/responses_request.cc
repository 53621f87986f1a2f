#include <algorithm>

#include "server/fields.h"
#include "server/job_fields.h"
#include "server/openai/responses.h"

namespace lockstep {
namespace {

// Typed clients need every key of a function.
JsonText echo_tools(const JsonField& list) {
  JsonText tools = json_array();
  for (const JsonField& tool : list.items()) {
    tools.push(tool["type"].string_or("function") == "function"
                   ? with_defaults(tool, {{"type", "function"},
                                          {"description", nullptr},
                                          {"parameters", nullptr},
                                          {"strict", false}})
                   : JsonText::verbatim(tool.python_json()));
  }
  return tools;
}

// `brief` gives the fields that may be long their defaults.
JsonText echo_of(const JsonField& request, const ServedModel& model, const Sampling& sampling,
                 bool brief) {
  const auto given_or = [&](const char* name, const JsonText& fallback, bool wanted = true) {
    const JsonField field = request[name];
    return JsonMember{
        name, wanted && field.present() ? JsonText::verbatim(field.python_json()) : fallback};
  };
  const JsonMember plain_text = {"format", json_object({{"type", "text"}})};
  const JsonField reasoning = request["reasoning"];
  return json_object(
      {{"model", model.name},
       given_or("instructions", nullptr, !brief),
       given_or("max_output_tokens", nullptr, sampling.max_tokens.has_value()),
       given_or("metadata", json_object(), !brief),
       {"reasoning", reasoning.is_object()
                         ? with_defaults(reasoning, {{"effort", nullptr}, {"summary", nullptr}})
                         : JsonText()},
       given_or("temperature", sampling.temperature),
       {"text", brief ? json_object({plain_text}) : with_defaults(request["text"], {plain_text})},
       given_or("tool_choice", "auto", !brief),
       {"tools", brief ? json_array() : echo_tools(request["tools"])},
       given_or("top_p", sampling.top_p),
       given_or("presence_penalty", sampling.presence_penalty),
       given_or("frequency_penalty", sampling.frequency_penalty),
       {"top_logprobs", sampling.logprobs.value_or(0)},
       given_or("parallel_tool_calls", true),
       given_or("max_tool_calls", nullptr),
       given_or("previous_response_id", nullptr),
       given_or("prompt_cache_key", nullptr),
       given_or("safety_identifier", nullptr),
       given_or("store", false),
       {"background", false},
       {"service_tier", "default"},
       {"truncation", "disabled"}});
}

bool includes(const JsonField& request, std::string_view extra) {
  return std::ranges::any_of(request["include"].items(),
                             [&](const JsonField& name) { return name.string() == extra; });
}

}  // namespace

Job responses_job(const JsonField& request, const ServedModel& model) {
  ResponsesInput input = read_responses_input(request, model.defaults.chat, model.store);
  Job job;
  job.field_names = {{"messages", "input"}, {"response_format", "text.format"}};
  job.requests.push_back(conversation_request(std::move(input.conversation), request,
                                              model.engine.info(), model.defaults));
  Sampling& sampling = job.requests.front().sampling;
  for (const char* name : {"max_tokens", "max_output_tokens"}) {
    read_max_tokens(request[name], 1, sampling);
  }
  const int top = read_integer(request["top_logprobs"], 0, kMaxTopLogprobs).value_or(0);
  if (top > 0 || includes(request, "message.output_text.logprobs")) sampling.logprobs = top;
  refuse_choices_and_prompt_scores(request);
  read_job_fields(request, model, job);
  job.writer =
      make_responses_writer({.echo = echo_of(request, model, sampling, false),
                             .tools = std::move(input.tools),
                             .encrypted_content = includes(request, "reasoning.encrypted_content"),
                             .scoring = sampling.logprobs ? &model.engine : nullptr,
                             .brief_echo = echo_of(request, model, sampling, true),
                             .open_responses_events = model.defaults.open_responses_events,
                             .store = model.store,
                             .history = std::move(input.history)});
  return job;
}

}  // namespace lockstep
