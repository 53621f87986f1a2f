// How each protocol's request becomes a conversation, where that depends on the chat format.

#include "base/error.h"
#include "server/anthropic/messages.h"
#include "server/fields.h"
#include "server/openai/chat_completions.h"
#include "server/openai/responses.h"
#include "support/files.h"
#include "text/chat/chat_request.h"

namespace lockstep::testing {
namespace {

using enum ChatFormat;
using Reader = Conversation (*)(const JsonField&, const ChatSettings&);

Conversation read_unstored(const JsonField& request, const ChatSettings& settings) {
  return read_responses_request(request, settings);
}

Conversation translate(Reader reader, const std::string& request, ChatFormat format) {
  return reader(JsonDocument(request, "the request").root(), format);
}

Conversation with_responses_tools(const std::string& tools, ChatFormat format) {
  return translate(read_unstored, R"({"input": "q", "tools": [)" + tools + "]}", format);
}

TEST(Requests, EachProtocolTakesNumericEffortsForV41Alone) {
  struct Protocol {
    Reader reader;
    const char* request;
    const char* field;
  };
  constexpr Protocol kProtocols[] = {
      {read_chat_completions_request,
       R"({{"messages": [{{"role": "user"}}], "reasoning_effort": {}}})", "`reasoning_effort`"},
      {read_unstored, R"({{"input": "q", "reasoning": {{"effort": {}}}}})", "`reasoning.effort`"},
      {read_messages_request,
       R"({{"messages": [{{"role": "user", "content": "q"}}], "thinking": {{"type": "enabled"}},
           "output_config": {{"effort": {}}}}})",
       "`output_config.effort`"}};
  for (const Protocol& protocol : kProtocols) {
    SCOPED_TRACE(protocol.field);
    const auto with = [&](const char* level, ChatFormat format) {
      return translate(protocol.reader, fmt::format(fmt::runtime(protocol.request), level), format);
    };
    EXPECT_EQ(with("42", kV41).numeric_effort, 42);
    EXPECT_TRUE(with("42", kV41).thinking);
    EXPECT_EQ(with("null", kV41).effort, Effort::kHigh);
    EXPECT_EQ(with("null", kV41).numeric_effort, std::nullopt);
    EXPECT_EQ(with(R"("xhigh")", kV41).effort, Effort::kHigh);
    EXPECT_EQ(with(R"("xhigh")", kV4).effort, Effort::kMax);
    EXPECT_CONTAINS(error_of([&] { with("101", kV41); }), protocol.field);
    EXPECT_CONTAINS(error_of([&] { with("42", kV4); }), protocol.field);
  }
}

TEST(Requests, TheHighestNumberGetsTheTokenLimitOfMax) {
  const JsonDocument request("{}", "the request");
  const auto limit = [&](int effort) {
    return conversation_request({.thinking = true, .numeric_effort = effort}, request.root(), {})
        .sampling.max_tokens;
  };
  EXPECT_EQ(limit(99), 65536);
  EXPECT_EQ(limit(100), 131072);
}

TEST(Requests, ALeadingDeveloperGivesInstructions) {
  const std::string request = R"({"messages": [{"role": "system", "content": "s"},
      {"role": "developer", "content": "d"}, {"role": "user", "content": "q"}]})";
  for (const ChatFormat format : {kV4, kV41}) {
    const Message second = translate(read_chat_completions_request, request, format).messages.at(1);
    EXPECT_EQ(second.role, Role::kSystem);
    EXPECT_EQ(second.content, "d");
  }
}

TEST(Requests, ResponsesSpellsANamespaceAsTheFormatDoes) {
  const std::string request = R"({
      "tools": [{"type": "namespace", "name": "fs", "description": "Files.",
                 "tools": [{"name": "ls", "description": "Lists."}, {"name": "rm"}]}],
      "tool_choice": {"type": "function", "namespace": "fs", "name": "ls"},
      "input": [{"type": "function_call", "namespace": "fs", "name": "rm"}]})";
  for (const ChatFormat format : {kV4, kV41}) {
    const Conversation conversation = translate(read_unstored, request, format);
    ASSERT_EQ(conversation.tools.size(), 2U);
    EXPECT_FALSE(conversation.tools[1].callable);
    EXPECT_EQ(conversation.tools[0].name, format == kV4 ? "fs__ls" : "fs::ls");
    EXPECT_EQ(conversation.tools[0].description, "Files.\nLists.");
    EXPECT_EQ(conversation.messages.at(0).tool_calls.at(0).name,
              format == kV4 ? "fs__rm" : "fs::rm");
  }
  const std::string lone = R"({"name": "ls", "namespace": "fs"})";
  EXPECT_EQ(with_responses_tools(lone, kV41).tools.at(0).name, "fs::ls");
  EXPECT_EQ(with_responses_tools(lone, kV4).tools.at(0).name, "ls");
}

TEST(Requests, ResponsesRefusesANamespaceThatCannotBeWritten) {
  const auto refusal = [](const std::string& fields) {
    return error_of(
        [&] { with_responses_tools(R"({"type": "namespace", )" + fields + "}", kV41); });
  };
  EXPECT_CONTAINS(refusal(R"("name": "a::b")"), "`tools[0].name` must not hold `::`");
  EXPECT_CONTAINS(refusal(R"("name": "a", "tools": [{"name": "f", "namespace": "b"}])"),
                  "`tools[0].tools[0].namespace` disagrees");
  EXPECT_CONTAINS(refusal(R"("name": "a", "tools": [{"type": "namespace", "name": "b"}])"),
                  "within another");
  std::string tools = R"({"name": "f"})";
  for (int i = 0; i < 1000; ++i) tools += R"(, {"name": "f"})";
  EXPECT_CONTAINS(refusal(fmt::format(R"("name": "a", "description": "{}", "tools": [{}])",
                                      std::string(20000, 'x'), tools)),
                  "`tools[0].description` is too long");
}

TEST(Requests, MessagesTakesANamespaceInTheName) {
  const auto name_read = [](const std::string& name, ChatFormat format) {
    const std::string request =
        R"({"messages": [{"role": "user", "content": "q"}], "tools": [{"name": ")" + name + "\"}]}";
    return translate(read_messages_request, request, format).tools.at(0).name;
  };
  EXPECT_EQ(name_read("fs::ls", kV41), "fs::ls");
  EXPECT_EQ(name_read("a::b::f", kV4), "a::b::f");
  EXPECT_CONTAINS(error_of([&] { name_read("a::b::f", kV41); }),
                  "`tools[0].name` gives a name with `::` twice");
}

TEST(Requests, AChatCallComesBackAsItsToolWasDeclared) {
  const JsonDocument request(R"({"tools": [{"type": "web_search"},
      {"namespace": "fs", "function": {"name": "ls"}}, {"function": {"name": "fs::rm"}}]})",
                             "the request");
  const auto answer = [&](const char* name, ChatFormat format) {
    const JsonDocument call(
        describe_chat_call(name, "{}", namespaced_tools(request.root(), format)).text(),
        "the call");
    return call.root()["namespace"].string_or("none") + " " +
           call.root()["function"]["name"].string();
  };
  EXPECT_EQ(answer("fs::ls", kV41), "fs ls");
  EXPECT_EQ(answer("fs::rm", kV41), "none fs::rm");
  EXPECT_EQ(answer("ls", kV4), "none ls");
}

}  // namespace
}  // namespace lockstep::testing
