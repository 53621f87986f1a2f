#include "text/grammar/reply_constraint.h"

#include <utility>

#include "base/error.h"
#include "text/chat/dialect.h"
#include "text/control_tokens.h"

namespace lockstep {
namespace {

constexpr std::string_view kLeadIn = "\n\n<";
constexpr std::string_view kTagStart = "<\xFF";

template <typename Action>
void blame(const char* field, Action action) try {
  action();
} catch (const Error& error) {
  throw RequestError(RequestError::Kind::kInvalid, field, error.what());
}

Schema compile_response(const Conversation& conversation) {
  const std::string& text = conversation.response_schema;
  Schema schema = compile_schema(text == kJsonObject ? R"({"type": "object"})" : text,
                                 "the response schema", {.strict = conversation.strict_response});
  if (!schema.is_satisfiable()) {
    fail("the response schema allows no value that is nested at most {} deep; correct it",
         kMaxValueDepth);
  }
  return schema;
}

template <typename Matcher>
std::optional<Matcher> advanced(std::optional<Matcher> matcher, const TokenTrie& trie,
                                int32_t token) {
  if (matcher && !trie.advance(*matcher, token)) matcher.reset();
  return matcher;
}

}  // namespace

struct ReplyConstraint::Grammar {
  std::shared_ptr<const TokenTrie> trie;
  int32_t eos_token = 0;
  ChatFormat format = ChatFormat::kV4;
  std::optional<int32_t> end_think_token;
  std::optional<int32_t> dsml_token;
  ToolSchemas tools;
  bool requires_call = false;
  bool several_calls = true;
  std::optional<Schema> response;

  bool requires_answer() const { return requires_call || response; }
};

bool ReplyConstraint::applies_to(const Conversation& conversation) {
  return !conversation.tools.empty() || conversation.tool_choice == ToolChoice::kRequired ||
         !conversation.response_schema.empty();
}

ReplyConstraint::ReplyConstraint(std::shared_ptr<const TokenTrie> trie, int32_t eos_token,
                                 ChatFormat format, const Conversation& conversation,
                                 ReplyStart start, const std::optional<OutputConstraint>& output) {
  const auto grammar = std::make_shared<Grammar>();
  grammar->eos_token = eos_token;
  grammar->format = format;
  grammar->end_think_token = trie->tokenizer().find(kEndThinkToken);
  grammar->dsml_token = trie->tokenizer().find(kDsmlToken);
  grammar->trie = std::move(trie);
  grammar->requires_call = conversation.tool_choice == ToolChoice::kRequired;
  grammar->several_calls = conversation.parallel_tool_calls;
  blame("tools", [&] {
    for (const Tool& tool : conversation.tools) grammar->tools[tool.name] = compile_tool(tool);
    if (grammar->requires_call && grammar->tools.empty()) {
      fail("a tool call is required, but there is no tool; declare one");
    }
    if (!grammar->tools.empty() && !grammar->dsml_token) {
      fail("the model's tokenizer lacks the token {}, so it cannot call tools", kDsmlToken);
    }
  });
  if (!conversation.response_schema.empty()) {
    blame("response_format", [&] { grammar->response = compile_response(conversation); });
  }
  if (output) {
    blame("constraint", [&] {
      using Kind = OutputConstraint::Kind;
      if (grammar->response) fail("a reply takes a constraint or a response format; remove one");
      if (output->kind == Kind::kRegex || output->kind == Kind::kChoice) {
        fail("a pattern or a choice cannot be enforced; use a JSON schema");
      }
      grammar->response = compile_response(
          {.response_schema = output->kind == Kind::kJsonObject ? kJsonObject : output->text,
           .strict_response = true});
    });
  }
  grammar_ = grammar;

  if (start == ReplyStart::kReasoning) return;
  begin_answer();
  if (start == ReplyStart::kToolCalls) {
    if (calls_)
      calls_->push(std::string(kTagStart).append(dialect_of(format).calls_tag).append(">\n"));
  } else if (conversation.continue_last_message && !conversation.messages.empty()) {
    blame("messages", [&] { continue_answer(conversation.messages.back().content); });
  }
}

bool ReplyConstraint::accept(int32_t token) {
  if (token == grammar_->eos_token) return may_end();
  if (mode_ == Mode::kMatching) return match(token);
  if (mode_ == Mode::kFreeText) {
    read_free_text(token);
  } else if (token == grammar_->end_think_token) {
    begin_answer();
  }
  return true;
}

const uint32_t* ReplyConstraint::mask(TokenMask& storage) const {
  const TokenTrie& trie = *grammar_->trie;
  const int32_t eos = grammar_->eos_token;
  if (mode_ != Mode::kMatching && may_end()) return nullptr;
  storage.assign(trie.mask_words(), mode_ == Mode::kMatching ? 0 : ~0U);
  if (json_) trie.add_accepted(*json_, storage);
  if (calls_) trie.add_accepted(*calls_, storage);
  storage[eos / 32] &= ~(1U << eos % 32);
  if (may_end()) set_bit(storage, eos);
  return storage.data();
}

void ReplyConstraint::begin_answer() {
  if (!grammar_->requires_answer()) {
    mode_ = Mode::kFreeText;
    tail_ = "\n\n";  // A block that comes first needs no blank line.
    return;
  }
  mode_ = Mode::kMatching;
  if (grammar_->response && !grammar_->requires_call) json_.emplace(*grammar_->response);
  if (!grammar_->tools.empty())
    calls_.emplace(grammar_->format, grammar_->tools, grammar_->several_calls);
}

void ReplyConstraint::continue_answer(std::string_view content) {
  if (!json_ || content.empty()) return;
  calls_.reset();
  if (!json_->push(content)) {
    fail(
        "the message to continue is not the start of JSON that the response format allows; "
        "correct it, or remove the format");
  }
}

// ReplyParser opens a block in the same places.
void ReplyConstraint::read_free_text(int32_t token) {
  if (token == grammar_->dsml_token && tail_ == kLeadIn && !grammar_->tools.empty()) {
    mode_ = Mode::kMatching;
    calls_.emplace(grammar_->format, grammar_->tools, grammar_->several_calls).push(kTagStart);
    return;
  }
  tail_ += grammar_->trie->tokenizer().bytes_of(token);
  if (tail_.size() > kLeadIn.size()) tail_.erase(0, tail_.size() - kLeadIn.size());
}

bool ReplyConstraint::match(int32_t token) {
  std::optional<JsonMatcher> json = advanced(json_, *grammar_->trie, token);
  std::optional<CallMatcher> calls = advanced(calls_, *grammar_->trie, token);
  if (!json && !calls) return false;
  json_ = std::move(json);
  calls_ = std::move(calls);
  return true;
}

bool ReplyConstraint::may_end() const {
  if (mode_ != Mode::kMatching) return !grammar_->requires_answer();
  return (json_ && json_->complete()) || (calls_ && calls_->complete());
}

}  // namespace lockstep
