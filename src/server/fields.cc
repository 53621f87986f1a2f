#include "server/fields.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "text/chat/thinking_fields.h"
#include "text/utf8.h"

namespace lockstep {
namespace {

// Empty unless all of `text` is such a number.
template <typename Number>
std::optional<Number> parse(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

[[noreturn]] void refuse_value(const JsonField& field, std::string_view expected) {
  field.refuse(fmt::format("must be {}, not {}", expected, excerpt(field.python_json())));
}

std::optional<double> whole_number(const JsonField& field) {
  const std::optional<double> value = parse<double>(field.python_json());
  return value && *value == std::floor(*value) ? value : std::nullopt;
}

int integer(const JsonField& field, int lowest, int highest) {
  const std::optional<double> value = whole_number(field);
  if (!value || *value < lowest || *value > highest) {
    refuse_value(field, fmt::format("an integer from {} to {}", lowest, highest));
  }
  return static_cast<int>(*value);
}

void read_number(const JsonField& field, double lowest, double highest, float& setting) {
  if (field.present()) setting = static_cast<float>(field.number(lowest, highest));
}

std::optional<uint64_t> read_seed(const JsonField& field) {
  if (!field.present()) return std::nullopt;
  std::string text = field.python_json();
  if (text.ends_with(".0")) text.resize(text.size() - 2);
  if (text == "-1") return std::nullopt;  // as llama.cpp's and vLLM's clients write "unset"
  if (const auto seed = parse<uint64_t>(text)) return seed;
  if (const auto seed = parse<int64_t>(text)) return static_cast<uint64_t>(*seed);
  refuse_value(field, "an integer of 64 bits");
}

std::map<int32_t, float> read_logit_bias(const JsonField& field, const ModelInfo& model) {
  std::map<int32_t, float> biases;
  for (const auto& [key, bias] : field.members()) {
    const int32_t token = parse<int32_t>(key).value_or(-1);
    if (token < 0 || token >= model.vocab_size) {
      field.refuse(fmt::format("must have token ids below {} as keys, not \"{}\"", model.vocab_size,
                               excerpt(key)));
    }
    read_number(bias, -100, 100, biases[token]);
  }
  return biases;
}

constexpr const char* kOverridesSource = "--override-generation-config";

// What a request and the server's overrides both may set.
void read_distribution(const JsonField& from, Sampling& sampling) {
  read_number(from["temperature"], 0, 2, sampling.temperature);
  read_number(from["top_p"], 0, 1, sampling.top_p);
  read_number(from["min_p"], 0, 1, sampling.min_p);
  read_number(from["presence_penalty"], -2, 2, sampling.presence_penalty);
  read_number(from["frequency_penalty"], -2, 2, sampling.frequency_penalty);
  read_number(from["repetition_penalty"], 0.01, 100, sampling.repetition_penalty);
  // vLLM's clients write -1 for off.
  sampling.top_k = std::max(0, read_token_limit(from["top_k"], -1).value_or(sampling.top_k));
  read_max_tokens(from["max_new_tokens"], 0, sampling);
}

// llama.cpp and Ollama have -2 too, for the rest of the context.
void read_predict_limit(const JsonField& field, Sampling& sampling) {
  const std::optional<int> limit = read_token_limit(field, -2);
  if (limit) sampling.max_tokens = *limit < 0 ? std::nullopt : limit;
}

// Later ones overrule earlier ones, and -1 lifts the budget.
std::optional<int> read_thinking_budget(const JsonField& request, std::optional<int> budget) {
  const auto read = [&](const JsonField& holder, const char* name) {
    if (!holder.is_object()) return;
    const std::optional<int> given = read_token_limit(holder[name], -1);
    if (given) budget = *given < 0 ? std::nullopt : given;
  };
  read(request["thinking"], "budget_tokens");
  read(request["reasoning"], "max_tokens");
  read(request["chat_template_kwargs"], "thinking_budget");
  for (const char* name : {"thinking_budget", "thinking_budget_tokens", "reasoning_budget",
                           "reasoning_budget_tokens", "thinking_token_budget"}) {
    read(request, name);
  }
  return budget;
}

}  // namespace

std::optional<int> read_integer(const JsonField& field, int lowest, int highest) {
  if (!field.present()) return std::nullopt;
  return integer(field, lowest, highest);
}

std::optional<int> read_token_limit(const JsonField& field, int lowest) {
  if (!field.present()) return std::nullopt;
  const std::optional<double> value = whole_number(field);
  if (!value || *value < lowest) refuse_value(field, fmt::format("an integer from {}", lowest));
  return static_cast<int>(std::min<double>(*value, INT_MAX));
}

std::vector<int32_t> read_token_ids(const JsonField& list, const ModelInfo& model) {
  std::vector<int32_t> tokens;
  for (const JsonField& item : list.items()) {
    tokens.push_back(integer(item, 0, model.vocab_size - 1));
  }
  return tokens;
}

std::vector<std::string> read_stop_strings(const JsonField& field) {
  const std::vector<JsonField> items = field.is_string() ? std::vector{field} : field.items();
  if (items.size() > kMaxStopStrings) {
    field.refuse(fmt::format("must hold at most {} strings", kMaxStopStrings));
  }
  std::vector<std::string> strings;
  for (const JsonField& item : items) {
    if (item.string().size() > kMaxStopStringBytes) {
      item.refuse(fmt::format("must be at most {} bytes long", kMaxStopStringBytes));
    }
    if (!item.string().empty()) strings.push_back(item.string());
  }
  return strings;
}

void read_max_tokens(const JsonField& field, int lowest, Sampling& sampling) {
  if (!field.present()) return;
  sampling.max_tokens = whole_number(field) == -1 ? std::nullopt : read_token_limit(field, lowest);
}

void check_defaults(const RequestDefaults& defaults) {
  check_template_kwargs(defaults.chat);
  constexpr std::string_view kKeys[] = {"temperature",
                                        "top_p",
                                        "top_k",
                                        "min_p",
                                        "repetition_penalty",
                                        "presence_penalty",
                                        "frequency_penalty",
                                        "max_new_tokens"};
  const JsonDocument overrides(defaults.generation_config, kOverridesSource);
  for (const auto& [key, value] : overrides.root().members()) {
    if (std::ranges::count(kKeys, key) > 0) continue;
    value.refuse(
        "is not known; use temperature, top_p, top_k, min_p, repetition_penalty, "
        "presence_penalty, frequency_penalty or max_new_tokens");
  }
  Sampling sampling;
  read_distribution(overrides.root(), sampling);
}

Sampling read_sampling(const JsonField& request, const ModelInfo& model,
                       const RequestDefaults& defaults, Sampling sampling) {
  read_distribution(JsonDocument(defaults.generation_config, kOverridesSource).root(), sampling);
  // Ollama's clients put these in `options`, which a field at the top overrules.
  const JsonField options = request["options"];
  const auto top_or_option = [&](const char* name) {
    return request[name].present() || !options.is_object() ? request[name] : options[name];
  };
  if (options.is_object()) read_distribution(options, sampling);
  read_distribution(request, sampling);
  read_predict_limit(top_or_option("num_predict"), sampling);
  read_predict_limit(request["n_predict"], sampling);
  sampling.stop = read_stop_strings(top_or_option("stop"));
  sampling.include_stop_string =
      request["include_stop_str_in_output"].boolean_or(request["no_stop_trim"].boolean_or(false));
  sampling.seed = read_seed(top_or_option("seed"));
  sampling.logit_bias = read_logit_bias(request["logit_bias"], model);
  sampling.min_tokens = std::max(0, read_token_limit(request["min_tokens"], -1).value_or(0));
  sampling.ignore_eos = request["ignore_eos"].boolean_or(false);
  sampling.stop_token_ids = read_token_ids(request["stop_token_ids"], model);
  return sampling;
}

Request conversation_request(Conversation conversation, const JsonField& request,
                             const ModelInfo& model, const RequestDefaults& defaults) {
  Sampling sampling = model.default_sampling;
  sampling.max_tokens = 8192;
  if (conversation.thinking) {
    const bool hardest =
        conversation.effort == Effort::kMax || conversation.numeric_effort == kMaxNumericEffort;
    sampling.max_tokens = hardest ? 131072 : 65536;
    if (std::ranges::any_of(conversation.tools, &Tool::callable)) sampling.top_p = 0.95F;
  }
  sampling = read_sampling(request, model, defaults, std::move(sampling));
  sampling.thinking_token_budget = read_thinking_budget(request, defaults.thinking_token_budget);
  return {.conversation = std::move(conversation), .sampling = std::move(sampling)};
}

Message& assistant_message(Conversation& conversation) {
  std::vector<Message>& messages = conversation.messages;
  if (messages.empty() || messages.back().role != Role::kAssistant) {
    messages.push_back({Role::kAssistant});
  }
  return messages.back();
}

}  // namespace lockstep
