#pragma once

// Readers for the request fields that several protocols share. Errors name the field.

#include <climits>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/engine.h"
#include "server/request_defaults.h"
#include "text/json_field.h"

namespace lockstep {

// Empty if absent. Takes 100.0 too, as some encoders write every number so.
std::optional<int> read_integer(const JsonField& field, int lowest, int highest);
// A limit on tokens may be any size, because the room in the context caps it.
std::optional<int> read_token_limit(const JsonField& field, int lowest);
std::vector<int32_t> read_token_ids(const JsonField& list, const ModelInfo& model);
// A string or an array of them.
std::vector<std::string> read_stop_strings(const JsonField& field);

// Sets `max_tokens` if the field is there. -1 lifts the limit.
void read_max_tokens(const JsonField& field, int lowest, Sampling& sampling);

// Reads the settings that have one name everywhere, over the server's defaults and then `sampling`.
Sampling read_sampling(const JsonField& request, const ModelInfo& model,
                       const RequestDefaults& defaults, Sampling sampling);
// The same, over DeepSeek's defaults for such a conversation.
Request conversation_request(Conversation conversation, const JsonField& request,
                             const ModelInfo& model, const RequestDefaults& defaults = {});

// The message that the assistant's next item or block belongs to.
Message& assistant_message(Conversation& conversation);

}  // namespace lockstep
