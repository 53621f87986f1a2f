#include <utility>

#include "server/fields.h"
#include "server/job_fields.h"
#include "server/openai/responses.h"

namespace lockstep {
namespace {

constexpr const char* kSummaryRequest =
    "Write a summary that can replace the conversation above: the task, what was decided and done, "
    "the names and facts still needed, and what remains. Write only the summary.";

// This route has no stream.
class CompactionWriter final : public ReplyWriter {
 public:
  explicit CompactionWriter(JsonText kept) : output_(std::move(kept)) {}

  JsonText whole(std::span<const Output> choices, const Usage& total) override {
    const Output& summary = choices.front();
    if (summary.finish == Finish::kLength) {
      throw ApiError(400, "summary_cut_off",
                     "the summary was cut off; compact while the context has more room, or raise "
                     "`max_output_tokens`");
    }
    output_.push(
        json_object({{"id", new_id("cmp_")},
                     {"type", "compaction"},
                     {"encrypted_content", std::string(kPlainMark) + summary.reply.content}}));
    return json_object({{"id", new_id("resp_")},
                        {"object", "response.compaction"},
                        {"created_at", unix_time()},
                        {"output", output_},
                        {"usage", responses_usage(total)}});
  }

  void begin(const Usage& /*total*/, Events& /*events*/) override {}
  void add(const Output& /*output*/, const Usage& /*total*/, Events& /*events*/) override {}
  void keep_alive(Events& /*events*/) override {}
  void end(const Usage& /*total*/, Events& /*events*/) override {}
  void fail(const ApiError& /*error*/, Events& /*events*/) override {}

 private:
  JsonText output_;
};

// As at OpenAI, the user's own words are kept. An earlier summary is part of the new one.
JsonText users_messages(const Conversation& conversation) {
  JsonText items = json_array();
  for (const Message& message : conversation.messages) {
    if (message.role != Role::kUser || message.content.starts_with(kSummaryLead)) continue;
    const JsonText part = json_object({{"type", "input_text"}, {"text", message.content}});
    items.push(json_object({{"id", new_id("msg_")},
                            {"type", "message"},
                            {"status", "completed"},
                            {"role", "user"},
                            {"content", json_array({part})}}));
  }
  return items;
}

}  // namespace

Job compaction_job(const JsonField& request, const ServedModel& model) {
  request["model"].string();  // The protocol requires it here.
  if (request["stream"].boolean_or(false)) request["stream"].refuse("must be false on this route");
  Conversation conversation = read_responses_request(request, model.defaults.chat, model.store);
  Job job;
  job.field_names = {{"messages", "input"}};
  job.writer = std::make_unique<CompactionWriter>(users_messages(conversation));

  // The tools and the effort text stay, so that the cached prompt serves.
  conversation.messages.push_back({Role::kUser, kSummaryRequest});
  conversation.continue_last_message = false;
  conversation.tool_choice = ToolChoice::kAuto;
  conversation.response_schema.clear();
  for (Tool& tool : conversation.tools) tool.callable = false;
  job.requests.push_back(
      conversation_request(std::move(conversation), request, model.engine.info(), model.defaults));
  Sampling& sampling = job.requests.front().sampling;
  sampling.thinking_token_budget = 0;
  read_max_tokens(request["max_output_tokens"], 1, sampling);
  read_job_fields(request, model, job);
  return job;
}

}  // namespace lockstep
