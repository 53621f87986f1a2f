// Where V4.1's prompts differ from V4's. These need no reference material.

#include "text/chat/chat_request.h"
#include "text/fixtures.h"

namespace lockstep::testing {
namespace {

class V41FormatTest : public ::testing::Test {
 protected:
  std::string shown() const { return model.show(model.format().render(chat)); }
  std::string ask(const std::string& fields) const {
    return model.render(R"({"messages": [{"role": "user", "content": "q"}], )" + fields + "}");
  }
  std::string with_tool(const std::string& tool, const std::string& choice = "null") const {
    return ask(R"("reasoning_effort": "none", "tools": [)" + tool + R"(], "tool_choice": )" +
               choice);
  }
  static std::string request_with_call(const std::string& call) {
    return R"({"reasoning_effort": "none", "messages": [{"role": "assistant", "tool_calls": [)" +
           call + "]}]}";
  }
  std::string with_call(const std::string& call) const {
    return model.render(request_with_call(call));
  }

  const ToyModel model{ChatFormat::kV41};
  Conversation chat;
};

TEST_F(V41FormatTest, TheEffortAndALeadingSystemMessageShareOneMark) {
  chat.messages = {{Role::kUser, "q"}};
  EXPECT_EQ(shown(), "[B][U]q[A][/T]");
  chat.thinking = true;
  EXPECT_EQ(shown(), "[B][S]EFFORT 50.[U]q[A][T]");
  chat.messages = {{Role::kSystem, "s"}, {Role::kSystem, "t"}, {Role::kUser, "q"}};
  EXPECT_EQ(shown(), "[B][S]EFFORT 50.s[S]t[U]q[A][T]");
  chat.thinking = false;
  EXPECT_EQ(shown(), "[B][S]s[S]t[U]q[A][/T]");
  chat.messages = {{Role::kSystem}};
  EXPECT_EQ(shown(), "[B][S][A][/T]");
}

TEST_F(V41FormatTest, ResultsStartNoTurnButALaterSystemMessageDoes) {
  chat.thinking = true;
  chat.messages = {{Role::kUser, "q"}, {Role::kAssistant, "x", "r"}, {Role::kTool, "t"}};
  const std::string results = "x[E][U]<tool_result>t</tool_result>";
  EXPECT_EQ(shown(), "[B][S]EFFORT 50.[U]q[A][T]r[/T]" + results + "[A][T]");
  chat.messages.push_back({Role::kUser, "p"});
  EXPECT_EQ(shown(), "[B][S]EFFORT 50.[U]q[A][/T]" + results + "\n\np[A][T]");
  chat.messages.back().role = Role::kSystem;
  EXPECT_EQ(shown(), "[B][S]EFFORT 50.[U]q[A][/T]" + results + "[S]p[A][T]");
}

TEST_F(V41FormatTest, ADeveloperAsksAsOnV4) {
  chat.thinking = true;
  chat.messages = {{Role::kDeveloper, "d"}, {Role::kSystem, "s"}};
  EXPECT_EQ(shown(), "[B][S]EFFORT 50.[U]d[S]s[A][T]");
  chat.messages.push_back({Role::kUser, "q"});
  EXPECT_EQ(shown(), "[B][S]EFFORT 50.s[U]q[A][T]");
}

TEST_F(V41FormatTest, TheNamesOfItsTokensStayText) {
  const std::string names = "<｜System｜><｜deepseek_image｜>";
  chat.messages = {{Role::kSystem, names}, {Role::kUser, names}};
  EXPECT_EQ(shown(), "[B][S]" + names + "[U]" + names + "[A][/T]");
}

TEST_F(V41FormatTest, EffortsAreNumbers) {
  constexpr const char* kCases[][2] = {
      {"null", "75"},      {R"("minimal")", "50"}, {R"("low")", "50"},  {R"("medium")", "75"},
      {R"("high")", "75"}, {R"("xhigh")", "75"},   {R"("max")", "100"}, {R"("ultra")", "100"},
      {"1", "1"},          {"42.0", "42"},         {"100", "100"}};
  for (const auto* test : kCases) {
    EXPECT_EQ(ask(std::string(R"("reasoning_effort": )") + test[0]),
              std::string("[B][S]EFFORT ") + test[1] + ".[U]q[A][T]");
  }
  const std::string in_options = R"("chat_template_kwargs": {"reasoning_effort": 7})";
  EXPECT_EQ(ask(in_options), "[B][S]EFFORT 7.[U]q[A][T]");
  EXPECT_EQ(ask(in_options + R"(, "reasoning_effort": "low")"), "[B][S]EFFORT 50.[U]q[A][T]");
  EXPECT_EQ(ask(in_options + R"(, "thinking": {"type": "disabled"})"), "[B][U]q[A][/T]");
}

TEST_F(V41FormatTest, ABadEffortIsRefused) {
  for (const std::string level : {"0", "101", "-1", "1.5", "1e30", "true", "[]", R"("42")"}) {
    EXPECT_CONTAINS(error_of([&] { ask(R"("reasoning_effort": )" + level); }),
                    "`reasoning_effort` must be");
  }
  chat = {.messages = {{Role::kUser, "q"}}, .thinking = true};
  for (const int effort : {0, 101}) {
    chat.numeric_effort = effort;
    EXPECT_CONTAINS(error_of([&] { shown(); }), "from 1 to 100");
  }

  const ToyModel v4;
  chat.numeric_effort = 50;
  EXPECT_CONTAINS(error_of([&] { v4.format().render(chat); }), "only DeepSeek V4.1");
  EXPECT_CONTAINS(
      error_of([&] { v4.render(R"({"messages": [{"role": "user"}], "reasoning_effort": 50})"); }),
      "`reasoning_effort` must be a word");
}

TEST_F(V41FormatTest, ArgumentsMayBeAnyValueOrEncodedTwice) {
  const auto block = [](const std::string& parameter) {
    return "[B][A][/T]\n\n<[D] calls>\n<[D] invoke name=\"f\">\n<[D] parameter " + parameter +
           "</[D] parameter>\n</[D] invoke>\n</[D] calls>[E]";
  };
  const auto call = [](const std::string& arguments) {
    return R"({"function": {"name": "f", "arguments": )" + arguments + "}}";
  };
  const std::string twice = R"("\"{\\\"k\\\":1}\"")";
  for (const std::string& arguments :
       {std::string(R"({"k":1})"), std::string(R"("{\"k\":1}")"), twice}) {
    EXPECT_EQ(with_call(call(arguments)), block(R"(name="k" string="false">1)"));
  }
  EXPECT_EQ(with_call(call("[1,2]")), block(R"(name="arguments" string="false">[1, 2])"));
  EXPECT_EQ(with_call(call(R"("\"x\"")")), block(R"(name="arguments" string="true">"x")"));
  EXPECT_CONTAINS(ToyModel().render(request_with_call(call(twice))),
                  R"(name="arguments" string="true")");
}

TEST_F(V41FormatTest, ANamespaceGoesBeforeTheName) {
  const auto listing = [](const std::string& description) {
    return "[B][S]\n\nTOOLS41 {\"name\": \"n::f\", \"description\": \"" + description +
           R"(", "parameters": {}} END[U]q[A][/T])";
  };
  for (const char* item :
       {R"({"namespace": "n", "function": {"name": "f"}})",
        R"({"function": {"namespace": "n", "name": "f"}})", R"({"function": {"name": "n::f"}})",
        R"({"namespace": "n", "function": {"namespace": "n", "name": "n::f"}})"}) {
    EXPECT_EQ(with_tool(item), listing(""));
    EXPECT_EQ(with_tool(R"({"function": {"name": "n::f"}})", item),
              listing("") + "\n\n<[D] calls>\n");
    EXPECT_CONTAINS(error_of([&] { with_tool(R"({"function": {"name": "f"}})", item); }),
                    "no such function");
    EXPECT_CONTAINS(with_call(item), "<[D] invoke name=\"n::f\">\n\n</[D] invoke>");
  }
  EXPECT_EQ(with_tool(R"({"namespace": {"name": "n", "description": "N"},
                          "function": {"name": "f", "description": "F"}})"),
            listing("N\\nF"));
  EXPECT_CONTAINS(
      ToyModel().render(request_with_call(R"({"namespace": 1, "function": {"name": "f"}})")),
      "invoke name=\"f\"");
}

TEST_F(V41FormatTest, NamespacesNeitherNestNorDisagree) {
  constexpr const char* kCases[][2] = {
      {R"({"function": {"name": "a::b::f"}})",
       "`tools[0].function.name` gives a name with `::` twice"},
      {R"({"namespace": "a:", "function": {"name": "f"}})", "`::` twice"},
      {R"({"namespace": "a::b", "function": {"name": "f"}})", "`tools[0].namespace` must not hold"},
      {R"({"namespace": "a\"", "function": {"name": "f"}})", "`tools[0].namespace` must not hold"},
      {R"({"namespace": "a", "function": {"name": "ab::f"}})", "another namespace than \"a\""},
      {R"({"namespace": "a", "function": {"name": "f", "namespace": "b"}})",
       "`tools[0].function.namespace` disagrees"},
      {R"({"namespace": {}, "function": {"name": "f"}})", "`tools[0].namespace.name` is missing"},
      {R"({"namespace": 1, "function": {"name": "f"}})", "`tools[0].namespace` must be a name"}};
  for (const auto* test : kCases) EXPECT_CONTAINS(error_of([&] { with_tool(test[0]); }), test[1]);
  // A client cannot take back its history.
  EXPECT_CONTAINS(with_call(R"({"function": {"name": "a::b::f"}})"), "name=\"a::b::f\"");
}

}  // namespace
}  // namespace lockstep::testing
