#include "server/queries.h"

#include "server/anthropic/messages.h"
#include "server/fields.h"
#include "server/footprint.h"
#include "server/openai/responses.h"
#include "text/chat/tokenize_request.h"

namespace lockstep {
namespace {

// Claims by the texts and not by the body, most of which may be images that are left out.
size_t count_prompt_tokens(const Conversation& conversation, const ServedModel& model) {
  const uint64_t size = text_size(conversation);
  model.reserve(tokenizing_bytes(size, size));
  return model.engine.tokenize(conversation).size();
}

}  // namespace

JsonText answer_tokenize(const JsonField& request, const ServedModel& model) {
  const std::vector<int32_t> tokens =
      std::visit([&](const auto& input) { return model.engine.tokenize(input); },
                 read_tokenize_request(request, model.defaults.chat));
  model.reserve(json_bytes(tokens.size() * sizeof "123456"));
  return json_object({{"tokens", json_integers(tokens)}, {"count", tokens.size()}});
}

JsonText answer_detokenize(const JsonField& request, const ServedModel& model) {
  const JsonField list = request["tokens"];
  if (!list.present()) list.refuse("is missing; it must be an array of token ids");
  const std::vector<int32_t> tokens = read_token_ids(list, model.engine.info());
  uint64_t size = 0;
  for (const int32_t token : tokens) size += model.engine.token_bytes(token).size();
  model.reserve(json_bytes(2 * size));
  return json_object({{"prompt", model.engine.detokenize(tokens)}});
}

JsonText answer_count_tokens(const JsonField& request, const ServedModel& model) {
  const Conversation conversation = read_messages_request(request, model.defaults.chat);
  return json_object({{"input_tokens", count_prompt_tokens(conversation, model)}});
}

JsonText answer_input_tokens(const JsonField& request, const ServedModel& model) {
  const Conversation conversation =
      read_responses_request(request, model.defaults.chat, model.store);
  return json_object({{"object", "response.input_tokens"},
                      {"input_tokens", count_prompt_tokens(conversation, model)}});
}

JsonText describe_tokenizer(const ServedModel& model) {
  const Engine& engine = model.engine;
  return json_object({{"bos_token", engine.token_bytes(engine.info().bos_token)},
                      {"eos_token", engine.token_bytes(engine.info().eos_token)}});
}

JsonText describe_model(const ServedModel& model) {
  const int length = model.engine.info().max_model_len;
  return json_object({{"id", model.name},
                      {"object", "model"},
                      {"created", 0},
                      {"owned_by", "lockstep"},
                      {"max_model_len", length},
                      {"type", "model"},
                      {"display_name", model.name},
                      {"created_at", "1970-01-01T00:00:00Z"},
                      {"lifecycle", "active"},
                      {"max_input_tokens", length}});
}

JsonText list_models(const ServedModel& model) {
  return json_object({{"object", "list"},
                      {"data", json_array({describe_model(model)})},
                      {"has_more", false},
                      {"first_id", model.name},
                      {"last_id", model.name}});
}

}  // namespace lockstep
