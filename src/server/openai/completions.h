#pragma once

#include "server/protocol.h"

namespace lockstep {

// OpenAI's Completions, with vLLM's additions.
Job completions_job(const JsonField& request, const ServedModel& model);

}  // namespace lockstep
