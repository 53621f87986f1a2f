#pragma once

// The routes that answer without running the model.

#include "server/protocol.h"

namespace lockstep {

JsonText answer_tokenize(const JsonField& request, const ServedModel& model);
JsonText answer_detokenize(const JsonField& request, const ServedModel& model);
JsonText answer_count_tokens(const JsonField& request, const ServedModel& model);
JsonText answer_input_tokens(const JsonField& request, const ServedModel& model);

// Evaluation harnesses ask this before they trust /tokenize.
JsonText describe_tokenizer(const ServedModel& model);

// These have the fields of both OpenAI and Anthropic, who share the routes.
JsonText describe_model(const ServedModel& model);
JsonText list_models(const ServedModel& model);

}  // namespace lockstep
