#include "server/footprint.h"

#include "server/openai/response_store.h"

namespace lockstep {
namespace {

constexpr uint64_t kUsualTokenLength = 4;
constexpr uint64_t kHeapOverhead = 16;

uint64_t text_size(const std::vector<Tool>& tools) {
  uint64_t size = 0;
  for (const Tool& tool : tools) {
    size += tool.name.size() + tool.description.size() + tool.parameters.size();
  }
  return size;
}

uint64_t text_size(const std::vector<ToolCall>& calls) {
  uint64_t size = 0;
  for (const ToolCall& call : calls) size += call.name.size() + call.arguments.size();
  return size;
}

}  // namespace

// A value has its place in an array that doubles, and a JsonField with its path while it is read.
// A node may become a message or a tool.
uint64_t parsing_bytes(const JsonShape& shape) {
  return 5 * shape.bytes + 128 * shape.values + 192 * shape.nodes;
}

uint64_t job_bytes(const Job& job) {
  uint64_t bytes = 0;
  for (const Request& request : job.requests) {
    bytes += 2 * sizeof(int32_t) * request.prompt.size();
    if (!request.conversation) continue;
    bytes += 2 * text_size(*request.conversation) +
             4 * sizeof(Message) * request.conversation->messages.size();
  }
  return bytes;
}

// At worst a text is one word, or each byte is one.
uint64_t tokenizing_bytes(uint64_t total, uint64_t longest) { return 8 * total + 40 * longest; }

uint64_t text_size(const Conversation& conversation) {
  uint64_t size = text_size(conversation.tools) + conversation.response_schema.size();
  for (const Message& message : conversation.messages) {
    size += message.content.size() + message.reasoning.size() + message.response_schema.size() +
            text_size(message.tool_calls) + text_size(message.tools);
  }
  return size;
}

uint64_t stored_size(const JsonField& request, ResponseStore& store) {
  uint64_t size = 0;
  if (const JsonField id = request["previous_response_id"]; id.is_string()) {
    if (const auto stored = store.find_response(id.string())) size += stored->history.size();
  }
  if (!request["input"].is_array()) return size;
  for (const JsonField& item : request["input"].items()) {
    if (!item.is_object() || !item["id"].is_string()) continue;
    if (const auto stored = store.find_item(item["id"].string())) size += stored->json.size();
  }
  return size;
}

// A JsonText is copied into the one around it, which moves as it grows.
uint64_t json_bytes(uint64_t size) { return 4 * size; }

// Twice, since a vector of them doubles.
uint64_t token_bytes(uint64_t count, int top) {
  return count * (2 * sizeof(Token) + (top > 0 ? top * sizeof(Candidate) + kHeapOverhead : 0));
}

uint64_t output_bytes(const Output& output) {
  uint64_t text = output.reply.reasoning.size() + output.reply.content.size() +
                  text_size(output.reply.tool_calls);
  for (const CallPart& part : output.call_parts) text += sizeof part + part.arguments.size();
  const size_t top = output.tokens.empty() ? 0 : output.tokens.front().top.size();
  return token_bytes(output.tokens.size(), static_cast<int>(top)) + 2 * text;
}

// With its id, and room for escapes.
uint64_t JsonCost::of_text(uint64_t length) const { return json_bytes(4 + 2 * length); }

// A format that spells out more of a score also takes more for each of the token's bytes.
uint64_t JsonCost::of_score(uint64_t length) const {
  return json_bytes(score_size_ * (12 + length) / 12);
}

uint64_t JsonCost::expected(uint64_t count, std::optional<int> top) const {
  return count *
         (of_text(kUsualTokenLength) + (top ? (*top + 2) * of_score(kUsualTokenLength) : 0));
}

uint64_t JsonCost::of(std::span<const Token> tokens, bool scored) const {
  uint64_t bytes = 0;
  for (const Token& token : tokens) {
    const size_t length = engine_.token_bytes(token.id).size();
    bytes += of_text(length) + (scored ? 2 * of_score(length) : 0);
    for (const Candidate& other : token.top)
      bytes += of_score(engine_.token_bytes(other.id).size());
  }
  return bytes;
}

}  // namespace lockstep
