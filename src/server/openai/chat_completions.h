#pragma once

#include "server/protocol.h"

namespace lockstep {

// OpenAI's Chat Completions, with DeepSeek's and vLLM's additions.
Job chat_completions_job(const JsonField& request, const ServedModel& model);

}  // namespace lockstep
