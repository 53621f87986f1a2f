#include "text/chat/chat_request.h"

#include "text/chat/tokenize_request.h"
#include "text/fixtures.h"

namespace lockstep::testing {
namespace {

// A request with one question and further `fields`.
std::string question_with(const std::string& fields) {
  return R"({"messages": [{"role": "user", "content": "q"}], )" + fields + "}";
}

TEST(ChatRequest, ThinkingFieldsAndTheirPrecedence) {
  constexpr const char* kCases[][2] = {
      {R"("thinking": null)", "[B]HARD [U]q[A][T]"},
      {R"("reasoning_effort": "minimal")", "[B][U]q[A][T]"},
      {R"("reasoning_effort": "medium")", "[B]HARD [U]q[A][T]"},
      {R"("reasoning_effort": "xhigh")", "[B]HARDER [U]q[A][T]"},
      {R"("reasoning_effort": "none")", "[B][U]q[A][/T]"},
      {R"("reasoning_effort": "none", "thinking": {"type": "adaptive"})", "[B][U]q[A][T]"},
      {R"("reasoning_effort": "max", "thinking": {"type": "disabled"})", "[B][U]q[A][/T]"},
      {R"("chat_template_kwargs": {"enable_thinking": false})", "[B][U]q[A][/T]"},
      {R"("chat_template_kwargs": {"thinking": true, "reasoning_effort": "ultra"})",
       "[B]HARDER [U]q[A][T]"},
      {R"("enable_thinking": false)", "[B][U]q[A][/T]"},
      {R"("think": false, "thinking": true)", "[B]HARD [U]q[A][T]"},
      {R"("think": "low")", "[B][U]q[A][T]"},
      {R"("reasoning": {"enabled": false})", "[B][U]q[A][/T]"},
      {R"("reasoning": {"effort": "max"}, "model": "deepseek-chat")", "[B]HARDER [U]q[A][T]"},
      {R"("model": "deepseek-chat")", "[B][U]q[A][/T]"},
      {R"("add_generation_prompt": false)", "[B]HARD [U]q"}};
  const ToyModel model;
  for (const auto* test : kCases)
    EXPECT_EQ(model.render(question_with(test[0])), test[1]) << test[0];
}

TEST(ChatRequest, ToolsAreNormalisedAndChosen) {
  const ToyModel model;
  const auto with_choice = [&](const std::string& choice) {
    return model.render(question_with(R"("reasoning_effort": "none", "tools": [
        {"type": "web_search"},
        {"type": "function", "function": {"strict": true, "parameters": {"z":1,"a":2}, "name": "f"}},
        {"type": "function", "function": {"name": "g", "description": "G"}}], "tool_choice": )" +
                                      choice));
  };
  const std::string f = R"({"name": "f", "description": "", "parameters": {"z": 1, "a": 2}})";
  const std::string g = R"({"name": "g", "description": "G", "parameters": {}})";
  const std::string both = "[B]\n\nTOOLS [D] " + f + "\n" + g + " END[U]q[A][/T]";
  EXPECT_EQ(with_choice("\"auto\""), both);
  EXPECT_EQ(with_choice("\"required\""), both + "\n\n<[D]tool_calls>\n");
  EXPECT_EQ(with_choice("\"none\""), both);
  EXPECT_EQ(with_choice(R"({"type": "function", "function": {"name": "g"}})"),
            both + "\n\n<[D]tool_calls>\n");
  const std::string only_f = R"({"type": "allowed_tools", "allowed_tools": {
      "tools": [{"type": "function", "function": {"name": "f"}}], "mode": )";
  EXPECT_EQ(with_choice(only_f + R"("auto"}})"), both);
  EXPECT_EQ(with_choice(only_f + R"("required"}})"), both + "\n\n<[D]tool_calls>\n");
}

TEST(ChatRequest, AChoiceBarsTheOtherToolsOrTrimsThem) {
  const JsonDocument request(question_with(R"("tool_choice": {"function": {"name": "g"}},
      "tools": [{"function": {"name": "f"}}, {"function": {"name": "g"}}])"),
                             "the request");
  ChatSettings settings;
  const std::vector<Tool> kept = read_chat_request(request.root(), settings).tools;
  ASSERT_EQ(kept.size(), 2U);
  EXPECT_FALSE(kept[0].callable);
  EXPECT_TRUE(kept[1].callable);
  settings.trim_tools = true;
  const std::vector<Tool> trimmed = read_chat_request(request.root(), settings).tools;
  ASSERT_EQ(trimmed.size(), 1U);
  EXPECT_EQ(trimmed[0].name, "g");
}

TEST(ChatRequest, TextReachesThePromptWhereverItIs) {
  EXPECT_EQ(ToyModel().render(R"({"chat_template_kwargs": {"drop_thinking": false},
      "reasoning_effort": "low", "messages": [
      {"role": "assistant", "content": [{"type": "thinking", "thinking": "r"}], "refusal": "no"},
      {"role": "function", "content": "t"},
      {"role": "assistant", "content": "x"},
      {"role": "user", "content": [
          {"type": "file", "file": {"filename": "a.txt", "file_data": "data:text/plain;base64,77u/w6k="}},
          {"type": "file", "file": {"file_data": "JVBERi0x"}}]}]})"),
            "[B][A][T]r[/T]no[E][U]<tool_result>t</tool_result>[A][T][/T]x[E]"
            "[U]a.txt\n\né\n\n[Unsupported file][A][T]");
}

TEST(ChatRequest, ResponseFormats) {
  const ToyModel model;
  const auto with_format = [&](const std::string& format) {
    return model.render(
        question_with(R"("reasoning_effort": "none", "response_format": )" + format));
  };
  EXPECT_EQ(with_format(R"({"type": "text"})"), "[B][U]q[A][/T]");
  EXPECT_EQ(with_format(R"({"type": "json_object"})"),
            "[B]\n\nSCHEMA {\"type\": \"json_object\"}[U]q[A][/T]");
  EXPECT_EQ(
      with_format(R"({"type": "json_schema", "json_schema": {"name": "n", "schema": {"a":1}}})"),
      "[B]\n\nSCHEMA {\"a\": 1}[U]q[A][/T]");
}

TEST(ChatRequest, PartsMarksAndPrefixes) {
  EXPECT_EQ(ToyModel().render(R"({"reasoning_effort": "low", "messages": [
      {"role": "system", "content": [{"type": "text", "text": "x-anthropic-billing-header: 1"},
                                     {"type": "text", "text": "s", "cache_control": {}}]},
      {"role": "tool", "content": [{"type": "text", "text": "t"}, {"type": "image_url"}]},
      {"role": "assistant", "content": "x", "reasoning": "r", "tool_calls": null, "prefix": true}]})"),
            "[B]s[U]<tool_result>t\n\n[Unsupported image_url]</tool_result>[A][T]r[/T]x");
}

TEST(ChatRequest, AnImageInTheHistoryOrBesideAResultIsNotRefused) {
  EXPECT_EQ(ToyModel().render(R"({"reasoning_effort": "none", "messages": [
      {"role": "user", "content": [{"type": "image_url"}]},
      {"role": "assistant", "content": "a"},
      {"role": "tool", "content": "t"},
      {"role": "user", "content": [{"type": "file"}]}]})"),
            "[B][U][Unsupported image_url][A][/T]a[E]"
            "[U]<tool_result>t</tool_result>\n\n[Unsupported file][A][/T]");
}

TEST(TokenizeRequest, AnswersPromptsAndChats) {
  const ToyModel model;
  const PromptFormat format = model.format();
  const auto answer = [&](const std::string& request) {
    return answer_tokenize_request(request, model.tokenizer, format);
  };
  EXPECT_EQ(answer(R"({"prompt": "aa<think>", "add_special_tokens": true})"),
            R"({"tokens":[256,304],"count":2})");
  EXPECT_EQ(answer(R"({"prompt": ""})"), R"({"tokens":[],"count":0})");
  EXPECT_EQ(answer(question_with(R"("reasoning_effort": "low")")),
            R"({"tokens":[300,302,113,303,304],"count":5})");
}

TEST(TokenizeRequest, ErrorsNameTheField) {
  const std::pair<std::string, const char*> cases[] = {
      {"[]", "the request must be an object"},
      {"{}", "either `prompt` or `messages`"},
      {R"({"prompt": 1})", "`prompt` must be a string, not 1"},
      {R"({"prompt": "", "add_special_tokens": 1})", "`add_special_tokens`"},
      {R"({"messages": []})", "`messages` must hold"},
      {R"({"messages": [3]})", "`messages[0]` must be an object"},
      {R"({"messages": [{}]})", "`messages[0].role` is missing"},
      {R"({"messages": [{"role": "boss"}]})", "`messages[0].role` must be one of system"},
      {R"({"messages": [{"role": "user", "content": 1}]})", "`messages[0].content`"},
      {R"({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]})",
       "`messages[0].content[0].type`"},
      {R"({"messages": [{"role": "user", "prefix": true}]})", "`messages[0].prefix`"},
      {R"({"messages": [{"role": "user", "task": "User"}]})", "`messages[0].task`"},
      {question_with(R"("thinking": 1)"), "`thinking` must be an object"},
      {question_with(R"("reasoning_effort": "huge")"), "`reasoning_effort`"},
      {question_with(R"("tools": [{"function": {}}])"), "`tools[0].function.name`"},
      {question_with(R"("tool_choice": "required")"), "`tool_choice`"},
      {question_with(R"("tool_choice": {"function": {"name": "f"}})"),
       "`tool_choice.function.name`"},
      {question_with(R"("response_format": {"type": "json_schema"})"),
       "`response_format.json_schema.schema`"}};
  const ToyModel model;
  const PromptFormat format = model.format();
  for (const auto& test : cases) {
    EXPECT_CONTAINS(error_of([&] { answer_tokenize_request(test.first, model.tokenizer, format); }),
                    test.second);
  }
}

}  // namespace
}  // namespace lockstep::testing
