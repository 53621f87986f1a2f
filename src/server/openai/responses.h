#pragma once

// OpenAI's Responses.

#include <map>
#include <optional>

#include "server/protocol.h"

namespace lockstep {

// A tool as the client declared it. The model sees them all as functions with one flat name.
struct DeclaredTool {
  std::string name{};
  std::string name_space{};
  bool custom = false;   // It takes free text.
  bool builtin = false;  // OpenAI defines it, and its name is its type.
};

// Some clients send back only an item's `encrypted_content`. Ours is this mark and the plain text.
inline constexpr std::string_view kPlainMark = "plain:";
// Starts the user message that a compaction item becomes.
inline constexpr std::string_view kSummaryLead = "A summary of the conversation so far:\n\n";

// What a request's `input`, `tools` and stored past come to.
struct ResponsesInput {
  Conversation conversation;
  std::map<std::string, DeclaredTool> tools;  // by the name that the model sees
  std::optional<JsonText> history;            // all its items, if the response is to be stored
};

struct ResponsesSettings {
  JsonText echo;  // the request's fields that a response repeats
  std::map<std::string, DeclaredTool> tools;
  bool encrypted_content = false;
  const Engine* scoring = nullptr;      // set if the text is to come with log-probabilities
  JsonText brief_echo = json_object();  // for keep-alives: without the fields that may be long
  bool open_responses_events = false;
  ResponseStore* store = nullptr;
  std::optional<JsonText> history{};
};

Job responses_job(const JsonField& request, const ServedModel& model);
// Has the model sum a conversation up, as an item that can take its place.
Job compaction_job(const JsonField& request, const ServedModel& model);

// `store` may be null.
ResponsesInput read_responses_input(const JsonField& request, const ChatSettings& settings,
                                    ResponseStore* store);
Conversation read_responses_request(const JsonField& request, const ChatSettings& settings,
                                    ResponseStore* store = nullptr);
std::unique_ptr<ReplyWriter> make_responses_writer(ResponsesSettings settings);
JsonText responses_usage(const Usage& usage);

}  // namespace lockstep
