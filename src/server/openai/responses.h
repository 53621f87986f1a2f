#pragma once

// OpenAI's Responses, without stored state.

#include <map>

#include "server/protocol.h"

namespace lockstep {

// A tool as the client declared it. The model sees them all as functions with one flat name.
struct DeclaredTool {
  std::string name{};
  std::string name_space{};
  bool custom = false;  // It takes free text, which the model writes as the parameter kCustomInput.
};

inline constexpr const char* kCustomInput = "input";
// Some clients send back only a reasoning item's `encrypted_content`. Ours is this mark and the
// plain text.
inline constexpr std::string_view kReasoningMark = "plain:";

struct ResponsesSettings {
  JsonText echo;                              // the request's fields that a response repeats
  std::map<std::string, DeclaredTool> tools;  // by the name that the model sees
  bool encrypted_content = false;
  const Engine* scoring = nullptr;  // set if the text is to come with log-probabilities
};

Job responses_job(const JsonField& request, const ServedModel& model);
Conversation read_responses_request(const JsonField& request, ChatFormat format);
std::unique_ptr<ReplyWriter> make_responses_writer(ResponsesSettings settings);

}  // namespace lockstep
