#pragma once

// Fields of vLLM, SGLang, llama.cpp and Ollama that promise the caller something. Every route
// honours them or refuses them by name; docs/http.md has the list.

#include "server/protocol.h"

namespace lockstep {

// Reads `stream` and those fields. The job must have its requests.
void read_job_fields(const JsonField& request, const ServedModel& model, Job& job);
// For a protocol whose replies have no place for them.
void refuse_choices_and_prompt_scores(const JsonField& request);

}  // namespace lockstep
