#pragma once

#include <set>

#include "server/protocol.h"

namespace lockstep {

// OpenAI's Chat Completions, with DeepSeek's and vLLM's additions.
Job chat_completions_job(const JsonField& request, const ServedModel& model);
Conversation read_chat_completions_request(const JsonField& request, const ChatSettings& settings);
// A call with a new id. A name in `namespaced` is split again, as the client declared it.
JsonText describe_chat_call(const std::string& name, std::string_view arguments,
                            const std::set<std::string>& namespaced);

}  // namespace lockstep
