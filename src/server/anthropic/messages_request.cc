#include <algorithm>
#include <utility>

#include "server/anthropic/messages.h"
#include "server/anthropic/messages_tools.h"
#include "server/fields.h"
#include "server/job_fields.h"
#include "text/chat/chat_request.h"
#include "text/chat/content_parts.h"
#include "text/chat/thinking_fields.h"

namespace lockstep {
namespace {

// A string counts as one text block.
std::vector<JsonField> blocks_of(const JsonField& content) {
  if (content.is_string()) return {content};
  if (!content.is_array()) content.refuse("must be a string or an array of blocks");
  return content.items();
}

std::string type_of(const JsonField& block) {
  return block.is_string() ? "text" : block["type"].string();
}

// Empty if the model cannot read it.
std::optional<std::string> plain_text(const JsonField& block) {
  if (block.is_string()) return block.string();
  if (type_of(block) == "text" || block["text"].is_string()) return block["text"].string();
  return std::nullopt;
}

std::string cited_body(const JsonField& body) {
  std::string text;
  for (const JsonField& part : blocks_of(body)) {
    const std::optional<std::string> plain = plain_text(part);
    append_paragraph(plain ? *plain : unreadable_part(part, false), text);
  }
  return text;
}

// A document or a search result, after the fields that say what it is.
std::optional<std::string> cited_text(const JsonField& block, bool is_document) {
  const JsonField source = block["source"];
  const std::string kind = is_document ? source["type"].string() : "";
  std::optional<std::string> body;
  if (!is_document) {
    body = cited_body(block["content"]);
  } else if (kind == "text" || kind == "content") {
    body = cited_body(source[kind == "text" ? "data" : "content"]);
  } else if (kind == "base64" && source["media_type"].string_or("") != "application/pdf") {
    body = decode_text_file(source["data"].string());
  }
  if (!body) return std::nullopt;
  std::string text = block["title"].string_or("");
  append_paragraph(block[is_document ? "context" : "source"].string_or(""), text);
  append_paragraph(*body, text);
  return text;
}

class MessagesReader {
 public:
  MessagesReader(const JsonField& request, const ChatSettings& settings)
      : settings_(settings), tools_(request["tools"], settings) {
    read_thinking(request, settings, false, conversation);
    read_output_config(request["output_config"]);
    if (std::string system = joined_text(request["system"]); !system.empty()) {
      conversation.messages.push_back({Role::kSystem, std::move(system)});
    }
    read_turns(request["messages"]);
    tools_.apply(request["tool_choice"], conversation);
    const JsonField response = request["response_format"];
    read_response_format(response, response["json_schema"], conversation);
    for (const JsonField& output : {request["output_format"], request["output_config"]["format"]}) {
      read_response_format(output, output, conversation);
    }
    if (settings.sort_tool_keys) sort_tool_keys(conversation);
  }

  Conversation conversation;

 private:
  // The effort does not switch thinking here.
  void read_output_config(const JsonField& config) {
    if (config["effort"].present()) read_effort(config["effort"], settings_.format, conversation);
  }

  std::optional<std::string> text_of(const JsonField& block) {
    const std::string type = type_of(block);
    if (type == "document" || type == "search_result") return cited_text(block, type == "document");
    if (type == "tool_reference" || type == "tool_addition" || type == "tool_removal") {
      return tools_.change(block);
    }
    if (type == "browser_state") return block.python_json();
    if (type != "compaction") return plain_text(block);
    std::string text = block["content"].string_or("");
    for (const JsonField& change : block["tool_changes"].items()) {
      append_paragraph(tools_.change(change), text);
    }
    return text;
  }

  std::string joined_text(const JsonField& content) {
    std::string joined;
    if (!content.present()) return joined;
    for (const JsonField& block : blocks_of(content)) {
      const std::optional<std::string> text = text_of(block);
      append_paragraph(text ? *text : unreadable_part(block, false), joined);
    }
    return joined;
  }

  // The chat format has no mark for a failure, and one that says nothing would pass for a success.
  std::string result_text(const JsonField& block) {
    std::string text = joined_text(block["content"]);
    const std::string status = block["status"].string_or("");
    if (status == "running") append_paragraph("[Still running]", text);
    const bool failed = status == "failed" || block["is_error"].boolean_or(false);
    return text.empty() && failed ? "Error" : text;
  }

  void read_user_blocks(const JsonField& content, bool is_last) {
    const std::vector<JsonField> blocks = blocks_of(content);
    std::vector<Message>& messages = conversation.messages;
    if (blocks.empty()) messages.push_back({Role::kUser});
    std::vector<std::pair<size_t, const JsonField*>> unreadable;
    bool has_text = false;
    bool has_result = false;
    for (const JsonField& block : blocks) {
      if (type_of(block) == "tool_result") {
        has_result = true;
        messages.push_back({.role = Role::kTool,
                            .content = result_text(block),
                            .tool_call_id = block["tool_use_id"].string_or("")});
        continue;
      }
      std::optional<std::string> text = text_of(block);
      if (!text) unreadable.emplace_back(messages.size(), &block);
      messages.push_back({Role::kUser, std::move(text).value_or("")});
      has_text = has_text || !messages.back().content.empty();
    }
    // Clients put files that a tool read beside its result.
    const bool refuse = is_last && !has_result && refuses_unreadable(has_text, settings_);
    for (const auto& [index, block] : unreadable) {
      messages[index].content = unreadable_part(*block, refuse);
    }
  }

  // Skips what only Anthropic can read, such as redacted thinking and the calls of its own tools.
  void read_assistant_blocks(const JsonField& content, Message& message) {
    for (const JsonField& block : blocks_of(content)) {
      const std::string type = type_of(block);
      if (type == "thinking") {
        append_paragraph(block["thinking"].string_or(""), message.reasoning);
      } else if (type == "tool_use") {
        const JsonField input = block["input"];
        message.tool_calls.push_back({block["id"].string_or(""), block["name"].string(),
                                      input.present() ? input.python_json() : "{}"});
      } else if (const std::optional<std::string> text = text_of(block)) {
        append_paragraph(*text, message.content);
      } else {
        note_skipped("block", type);
        // What a search at Anthropic once found stays callable.
        if (type != "tool_search_tool_result") continue;
        for (const JsonField& found : block["content"]["tool_references"].items()) {
          tools_.list(found["tool_name"].string());
        }
      }
    }
  }

  void read_system_message(const JsonField& item, bool before_user) {
    read_output_config(item["output_config"]);
    std::string text = joined_text(item["content"]);
    if (before_user && item["clear_at"].string_or("never") == "next_user_message") return;
    conversation.messages.push_back({Role::kSystem, std::move(text)});
  }

  void read_turns(const JsonField& list) {
    const std::vector<JsonField> items = list.items();
    if (items.empty()) list.refuse("must hold at least one message");
    size_t last_user = 0;
    for (size_t i = 0; i < items.size(); ++i) {
      if (items[i]["role"].string() == "user") last_user = i;
    }
    for (size_t i = 0; i < items.size(); ++i) {
      const JsonField& item = items[i];
      const std::string role = item["role"].string();
      if (role == "user") {
        read_user_blocks(item["content"], i + 1 == items.size());
      } else if (role == "assistant") {
        read_assistant_blocks(item["content"], assistant_message(conversation));
      } else if (role == "system") {
        read_system_message(item, i < last_user);
      } else {
        item["role"].refuse("must be one of user, assistant, system");
      }
    }
    const Message& last = conversation.messages.back();
    conversation.continue_last_message = last.role == Role::kAssistant && last.tool_calls.empty();
  }

  const ChatSettings& settings_;
  MessagesTools tools_;
};

void refuse_hosted_state(const JsonField& request) {
  if (request["thread"].present()) {
    request["thread"].refuse("is not supported; remove it, and send the whole conversation");
  }
  if (request["compaction"].present()) {
    request["compaction"].refuse("is not supported; ask for a summary in a user message");
  }
}

}  // namespace

Conversation read_messages_request(const JsonField& request, const ChatSettings& settings) {
  refuse_hosted_state(request);
  return MessagesReader(request, settings).conversation;
}

Job messages_job(const JsonField& request, const ServedModel& model) {
  if (!request["max_tokens"].present()) request["max_tokens"].refuse("is missing; send an integer");
  Conversation conversation = read_messages_request(request, model.defaults.chat);
  const bool in_answer =
      conversation.continue_last_message && !conversation.messages.back().content.empty();
  const bool reasons_first = conversation.thinking && !in_answer;

  Job job;
  job.field_names = {{"response_format", request["output_format"].present()
                                             ? "output_format"
                                             : "output_config.format"}};
  job.requests.push_back(
      conversation_request(std::move(conversation), request, model.engine.info(), model.defaults));
  Sampling& sampling = job.requests.front().sampling;
  read_max_tokens(request["max_tokens"], 0, sampling);
  if (request["stop_sequences"].present())
    sampling.stop = read_stop_strings(request["stop_sequences"]);
  refuse_choices_and_prompt_scores(request);
  read_job_fields(request, model, job);
  job.writer = make_messages_writer(model.name, reasons_first && !job.hides_reasoning,
                                    sampling.max_tokens.value_or(INT_MAX));
  return job;
}

}  // namespace lockstep
