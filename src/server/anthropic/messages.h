#pragma once

// Anthropic's Messages.

#include "server/protocol.h"

namespace lockstep {

Job messages_job(const JsonField& request, const ServedModel& model);
Conversation read_messages_request(const JsonField& request, const ChatSettings& settings);

// `reasons_first` says whether the reply starts in its reasoning. One that is cut off short of
// `max_tokens` has filled the context.
std::unique_ptr<ReplyWriter> make_messages_writer(std::string model_name, bool reasons_first,
                                                  int max_tokens);

}  // namespace lockstep
