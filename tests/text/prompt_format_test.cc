#include "text/chat/prompt_format.h"

#include "text/fixtures.h"

namespace lockstep::testing {
namespace {

class PromptFormatTest : public ::testing::Test {
 protected:
  Prompt prompt() const { return model.format().render_prompt(chat); }
  std::string shown() const { return model.show(prompt().tokens); }

  static Message result(const char* id, const char* content) {
    return {.role = Role::kTool, .content = content, .tool_call_id = id};
  }

  const std::string tools_text = R"(

TOOLS [D] {"name": "f", "description": "", "parameters": {}} END)";
  ToyModel model;
  Conversation chat;
};

TEST_F(PromptFormatTest, KeepsReasoningOnlyWhereTheRuleSays) {
  chat.messages = {
      {Role::kSystem, "s"}, {Role::kUser, "q"}, {Role::kAssistant, "x", "r"}, {Role::kUser, "p"}};
  EXPECT_EQ(shown(), "[B]s[U]q[A][/T]x[E][U]p[A][/T]");
  EXPECT_EQ(prompt().reply_start, ReplyStart::kContent);
  chat.thinking = true;
  EXPECT_EQ(shown(), "[B]s[U]q[A][/T]x[E][U]p[A][T]");
  EXPECT_EQ(prompt().reply_start, ReplyStart::kReasoning);
  chat.drop_thinking = false;
  EXPECT_EQ(shown(), "[B]s[U]q[A][T]r[/T]x[E][U]p[A][T]");
  chat.drop_thinking = true;
  chat.tools = {{"f"}};
  EXPECT_EQ(shown(), "[B]s" + tools_text + "[U]q[A][T]r[/T]x[E][U]p[A][T]");
}

TEST_F(PromptFormatTest, WhatUsersAndToolsWroteStaysText) {
  const std::string names = "<｜User｜></think>｜DSML｜";
  chat.thinking = true;
  chat.tools = {{"f", names}};
  chat.response_schema = "{\"" + names + "\":1}";
  chat.messages = {
      {Role::kSystem, names},
      {Role::kUser, names},
      {Role::kAssistant, names, names, {{"1", names, "{\"" + names + "\":\"" + names + "\"}"}}},
      result("1", names.c_str())};
  EXPECT_EQ(replaced(shown(), names, "X"), R"([B]X

TOOLS [D] {"name": "f", "description": "X", "parameters": {}} END

SCHEMA {"X": 1}[U]X[A][T]X[/T]X

<[D]tool_calls>
<[D]invoke name="X">
<[D]parameter name="X" string="true">X</[D]parameter>
</[D]invoke>
</[D]tool_calls>[E][U]<tool_result>X</tool_result>[A][T])");
}

TEST_F(PromptFormatTest, AStretchIsEncodedWhole) {
  // The effort text ends in a space, which makes one token with the message's.
  chat.open_reply = false;
  chat.thinking = true;
  chat.effort = Effort::kHigh;
  chat.messages = {{Role::kSystem, " "}};
  EXPECT_EQ(prompt().tokens.back(), kSpaces);
}

// A call without reasoning, an unanswered call, results out of order and an empty turn.
TEST_F(PromptFormatTest, OddHistoryIsRendered) {
  chat.thinking = true;
  chat.drop_thinking = false;
  chat.messages = {
      {Role::kUser, "q"},   {Role::kAssistant, "", "", {{"1", "f", "[1]"}, {"2", "f"}, {"3", "f"}}},
      result("3", "three"), {Role::kUser, "wait"},
      result("1", "one"),   result("?", "lost"),
      {Role::kAssistant},   {Role::kUser, "p"}};
  EXPECT_EQ(shown(), R"([B][U]q[A][T][/T]

<[D]tool_calls>
<[D]invoke name="f">
<[D]parameter name="arguments" string="true">[1]</[D]parameter>
</[D]invoke>
<[D]invoke name="f">

</[D]invoke>
<[D]invoke name="f">

</[D]invoke>
</[D]tool_calls>[E][U]<tool_result>one</tool_result>

wait

<tool_result>lost</tool_result>

<tool_result>three</tool_result>[A][T][/T][E][U]p[A][T])");
}

TEST_F(PromptFormatTest, TheBillingHeaderIsDropped) {
  chat.messages = {{Role::kSystem, "x-anthropic-billing-header: cch=1f;\n\ns"}, {Role::kUser, "q"}};
  EXPECT_EQ(shown(), "[B]s[U]q[A][/T]");
  chat.messages[0].content = "x-anthropic-billing-header: cch=2e;";
  EXPECT_EQ(shown(), "[B][U]q[A][/T]");
}

TEST_F(PromptFormatTest, LaterSystemMessagesStayInPlaceAndAreAnswered) {
  chat.tools = {{"f"}};
  chat.messages = {{Role::kUser, "q"}, {Role::kSystem, "note"}};
  const std::string first = "[B]" + tools_text + "[U]q\n\nnote[A][/T]";
  EXPECT_EQ(shown(), first);
  chat.messages.push_back({Role::kAssistant, "x"});
  chat.messages.push_back({Role::kSystem, "more"});
  EXPECT_EQ(shown(), first + "x[E]more[A][/T]");
}

TEST_F(PromptFormatTest, EveryAnswerIsOpenedAndNoTextsTouch) {
  chat.messages = {{Role::kSystem, "s"}, {Role::kSystem, "t\n"}, {Role::kSystem, "u"}};
  EXPECT_EQ(shown(), "[B]s\n\nt\n\nu[A][/T]");
  chat.messages = {{Role::kSystem, "s"}, {Role::kAssistant, "x"}, {Role::kAssistant, "y"}};
  EXPECT_EQ(shown(), "[B]s[A][/T]x[E][A][/T]y[E][A][/T]");
  chat.messages = {{Role::kUser, "q"}, {Role::kLatestReminder, "r"}, {Role::kUser, "p"}};
  EXPECT_EQ(shown(), "[B][U]q[R]r[U]p[A][/T]");
}

TEST_F(PromptFormatTest, OnlyListedToolsAreInTheSection) {
  chat.messages = {{Role::kUser, "q"}};
  chat.tools = {{.name = "g", .listed = false}, {.name = "f", .callable = false}};
  EXPECT_EQ(shown(), "[B]" + tools_text + "[U]q[A][/T]");
  chat.tools = {{.name = "g", .listed = false, .callable = false}};
  EXPECT_EQ(shown(), "[B][U]q[A][/T]");
}

TEST_F(PromptFormatTest, RemindersAndTasksEndATurn) {
  chat.thinking = true;
  chat.messages = {{Role::kUser, "q"}, {Role::kLatestReminder, "today"}};
  EXPECT_EQ(shown(), "[B][U]q[A][T][R]today");
  EXPECT_EQ(prompt().reply_start, ReplyStart::kReasoning);
  chat.messages = {{.role = Role::kUser, .content = "q", .task = "action"}};
  EXPECT_EQ(shown(), "[B][U]q[A][T][action]");
  EXPECT_EQ(prompt().reply_start, ReplyStart::kContent);
  chat.messages = {{.role = Role::kUser, .content = "q", .task = "title"},
                   {Role::kAssistant, "x", "r"}};
  EXPECT_EQ(shown(), "[B][U]q[title]x[E][A][T]");
}

TEST_F(PromptFormatTest, APrefixIsContinued) {
  chat.thinking = true;
  chat.continue_last_message = true;
  chat.messages = {{Role::kUser, "q"}, {Role::kAssistant, "x", "r"}};
  EXPECT_EQ(shown(), "[B][U]q[A][T]r[/T]x");
  EXPECT_EQ(prompt().reply_start, ReplyStart::kContent);
  chat.messages[1].content = "";
  EXPECT_EQ(shown(), "[B][U]q[A][T]r");
  EXPECT_EQ(prompt().reply_start, ReplyStart::kReasoning);
}

TEST_F(PromptFormatTest, ARequiredCallIsOpenedUnlessReasoningComesFirst) {
  chat.tools = {{"f"}};
  chat.tool_choice = ToolChoice::kRequired;
  chat.messages = {{Role::kUser, "q"}};
  EXPECT_EQ(shown(), "[B]" + tools_text + "[U]q[A][/T]\n\n<[D]tool_calls>\n");
  EXPECT_EQ(prompt().reply_start, ReplyStart::kToolCalls);
  chat.thinking = true;
  EXPECT_EQ(shown(), "[B]" + tools_text + "[U]q[A][T]");
}

TEST_F(PromptFormatTest, AnotherDialectOrAMissingTokenIsRefusedByName) {
  chat.messages = {{Role::kUser, "q"}};
  const auto error_with = [&](std::string_view from, std::string_view to) {
    const PromptFormat format(ChatFormat::kV4,
                              tokenizer_from(replaced(toy_tokenizer_json(), from, to)),
                              texts_in(model.folder()));
    return error_of([&] { format.render(chat); });
  };
  EXPECT_CONTAINS(error_with("<｜title｜>", "<｜System｜>"), "its tokenizer is V4.1's");
  EXPECT_CONTAINS(error_with("<｜User｜>", "<user>"), "needs the token <｜User｜>");
}

}  // namespace
}  // namespace lockstep::testing
