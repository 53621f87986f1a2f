#include "server/job_fields.h"

#include <algorithm>

#include "base/error.h"
#include "server/fields.h"
#include "text/chat/chat_request.h"
#include "text/chat/content_parts.h"

namespace lockstep {
namespace {

using ConstraintKind = OutputConstraint::Kind;

constexpr const char* kOtherConstraint =
    "use `structured_outputs` with `json`, `regex` or `choice`";
constexpr const char* kOwnWhitespace =
    "remove it, since whitespace in JSON is always bounded, and compact the reply if need be";

struct RefusedField {
  const char* name;
  const char* remedy;
};

// Ignoring any of these would give a wrong result.
constexpr RefusedField kRefusedFields[] = {
    {"grammar", kOtherConstraint},
    {"guided_grammar", kOtherConstraint},
    {"ebnf", kOtherConstraint},
    {"structural_tag", kOtherConstraint},
    {"guided_whitespace_pattern", kOwnWhitespace},
    {"allowed_token_ids", "use `logit_bias`, or `structured_outputs.choice`"},
    {"bad_words", "give their tokens a `logit_bias` of -100"},
    {"logits_processors", "use `logit_bias` or `structured_outputs`"},
    {"custom_logit_processor", "use `logit_bias`, `structured_outputs` or `thinking_token_budget`"},
    {"stop_regex", "use `stop`"},
    {"repetition_detection", "use `max_tokens`"},
    {"t_max_predict_ms", "use `max_tokens`, or close the connection when the time is up"},
    {"n_indent", "use `stop`"},
    {"min_new_tokens", "use `min_tokens`"},
    {"use_beam_search", "ask for `n` choices with `logprobs` and rank them"},
    {"n_probs", "use `logprobs`"},
    {"return_logprob", "use `logprobs`"},
    {"logprob_token_ids", "ask for more alternatives with `logprobs`"},
    {"token_ids_logprob", "ask for more alternatives with `logprobs`"},
    {"post_sampling_probs", "remove it, since log-probabilities are always the model's own"},
    {"return_tokens_as_token_ids", "use `return_token_ids`"},
    {"return_prompt_text", "use /tokenize and /detokenize"},
    {"return_hidden_states", "remove it"},
    {"return_routed_experts", "remove it"},
    {"lora", "serve a checkpoint with the adapter merged"},
    {"lora_path", "serve a checkpoint with the adapter merged"},
    {"chat_template", "render the prompt yourself and send it to /v1/completions"},
    {"documents", "put their text in a message"},
    {"prompt_embeds", "send text or token ids as `prompt`"},
    {"input_embeds", "send text or token ids as `prompt`"},
    {"input_ids", "send them as `prompt` to /v1/completions"},
    {"input_prefix", "send `prompt` and `suffix` to /v1/completions"},
    {"input_suffix", "send `prompt` and `suffix` to /v1/completions"},
    {"images", "remove them, since the model reads only text"},
    {"image_data", "remove it, since the model reads only text"},
    {"moderation", "check the texts before and after the request"},
};

// Libraries send their servers' defaults, which ask for nothing.
bool is_set(const JsonField& field) {
  if (field.is_array() || field.is_object()) return field.size() > 0;
  constexpr std::string_view kUnset[] = {"null", "false", "0", "0.0", "-1", "\"\""};
  return std::ranges::count(kUnset, field.python_json()) == 0;
}

void refuse_if_set(const JsonField& field, std::string_view remedy) {
  if (is_set(field)) field.refuse(fmt::format("is not supported; {}", remedy));
}

OutputConstraint constraint_in(const JsonField& field, ConstraintKind kind) {
  OutputConstraint constraint{kind};
  if (kind == ConstraintKind::kChoice) {
    for (const JsonField& item : field.items()) constraint.choices.push_back(item.string());
  } else if (kind == ConstraintKind::kJsonSchema && field.is_object()) {
    constraint.text = field.python_json();
  } else if (kind != ConstraintKind::kJsonObject) {
    constraint.text = field.string();
  }
  return constraint;
}

// Finds the one constraint of a request, under any of its names.
struct ConstraintReader {
  ConstraintReader(const JsonField& request, bool is_conversation) {
    const JsonField outputs = request["structured_outputs"];
    for (const char* name : {"grammar", "structural_tag"}) {
      refuse_if_set(outputs[name], kOtherConstraint);
    }
    for (const char* name : {"whitespace_pattern", "disable_any_whitespace"}) {
      refuse_if_set(outputs[name], kOwnWhitespace);
    }
    refuse_if_set(outputs["disable_additional_properties"],
                  "write `\"additionalProperties\": false` in the schema");
    read(outputs["json"], "structured_outputs.json", ConstraintKind::kJsonSchema);
    read(outputs["json_object"], "structured_outputs.json_object", ConstraintKind::kJsonObject);
    read(outputs["regex"], "structured_outputs.regex", ConstraintKind::kRegex);
    read(outputs["choice"], "structured_outputs.choice", ConstraintKind::kChoice);
    for (const char* name : {"guided_json", "json_schema"}) {
      read(request[name], name, ConstraintKind::kJsonSchema);
    }
    for (const char* name : {"guided_regex", "regex"}) {
      read(request[name], name, ConstraintKind::kRegex);
    }
    read(request["guided_choice"], "guided_choice", ConstraintKind::kChoice);
    read(request["guided_json_object"], "guided_json_object", ConstraintKind::kJsonObject);
    if (const JsonField format = request["format"]; format.is_object()) {
      read(format, "format", ConstraintKind::kJsonSchema);
    } else if (format.is_string() && format.string() == "json") {
      read(format, "format", ConstraintKind::kJsonObject);
    }
    if (!is_conversation) read_format(request["response_format"]);
  }

  // An empty schema still asks for JSON.
  void read(const JsonField& field, const char* name, ConstraintKind kind) {
    if (is_set(field) || field.is_object()) keep(field, name, constraint_in(field, kind));
  }

  // A raw prompt has no place for the schema, so it is only enforced.
  void read_format(const JsonField& format) {
    Conversation shaped;
    read_response_format(format, format["json_schema"], shaped);
    if (shaped.response_schema.empty()) return;
    keep(format, "response_format",
         shaped.response_schema == kJsonObject
             ? OutputConstraint{ConstraintKind::kJsonObject}
             : OutputConstraint{ConstraintKind::kJsonSchema, shaped.response_schema});
  }

  void keep(const JsonField& field, const char* name, OutputConstraint next) {
    if (constraint) field.refuse(fmt::format("cannot be used with `{}`; send one", field_name));
    constraint = std::move(next);
    field_name = name;
  }

  std::optional<OutputConstraint> constraint;
  std::string field_name;
};

void read_constraint(const JsonField& request, Job& job) {
  const ConstraintReader found(request, job.requests.front().conversation.has_value());
  if (!found.constraint) return;
  const OutputConstraint& constraint = *found.constraint;
  // Each prompt of a batch compiles its own.
  constexpr size_t kMaxBatchBytes = size_t{1} << 21;
  size_t bytes = constraint.text.size();
  for (const std::string& choice : constraint.choices) bytes += choice.size() + 1;
  if (job.requests.size() > 1 && job.requests.size() * bytes > kMaxBatchBytes) {
    request["prompt"].refuse(
        "holds too many prompts for so large a constraint; send smaller batches");
  }
  job.field_names["constraint"] = found.field_name;
  const bool is_json = constraint.kind == ConstraintKind::kJsonSchema ||
                       constraint.kind == ConstraintKind::kJsonObject;
  for (Request& each : job.requests) {
    each.constraint = constraint;
    // Libraries ask for JSON mode as well, which adds nothing.
    if (is_json && each.conversation && each.conversation->response_schema == kJsonObject) {
      each.conversation->response_schema.clear();
    }
  }
}

std::string read_cache_salt(const JsonField& request) {
  constexpr size_t kMaxBytes = 1024;
  if (!request["cache_prompt"].boolean_or(true)) return new_id("");
  std::string salt;
  for (const char* name : {"cache_salt", "extra_key"}) {
    const std::string part = request[name].string_or("");
    if (part.size() > kMaxBytes) {
      request[name].refuse(fmt::format("must be at most {} bytes long", kMaxBytes));
    }
    if (!part.empty()) salt += fmt::format("{} {} {}", name, part.size(), part);
  }
  return salt;
}

}  // namespace

void refuse_choices_and_prompt_scores(const JsonField& request) {
  constexpr const char* kProblem = "is not supported on this route; use /v1/chat/completions";
  if (read_integer(request["n"], 1, kMaxChoices).value_or(1) > 1) request["n"].refuse(kProblem);
  if (request["prompt_logprobs"].present()) request["prompt_logprobs"].refuse(kProblem);
}

void read_job_fields(const JsonField& request, const ServedModel& model, Job& job) {
  for (const RefusedField& field : kRefusedFields) refuse_if_set(request[field.name], field.remedy);
  const Request& first = job.requests.front();
  for (const char* name : {"best_of", "n_cmpl"}) {
    if (read_integer(request[name], 1, kMaxChoices).value_or(1) <= first.sampling.n) continue;
    request[name].refuse("is not supported; ask for `n` choices with `logprobs` and rank them");
  }
  if (first.conversation) {
    refuse_if_set(request["truncate_prompt_tokens"], "drop old messages, as /tokenize counts them");
    refuse_if_set(request["echo"], "put the last message before the reply yourself");
  }
  for (const char* name :
       {"web_search_options", "mcp_servers", "container", "context_management"}) {
    if (request[name].present()) note_skipped("field", name);
  }

  job.stream = request["stream"].boolean_or(false);
  job.whole_calls = model.defaults.whole_tool_calls;
  job.hides_reasoning =
      !request["include_reasoning"].boolean_or(true) ||
      (request["reasoning"].is_object() && request["reasoning"]["exclude"].boolean_or(false));
  read_constraint(request, job);
  const std::string salt = read_cache_salt(request);
  for (Request& each : job.requests) each.cache_salt = salt;
}

}  // namespace lockstep
