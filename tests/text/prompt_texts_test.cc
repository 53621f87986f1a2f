#include "text/chat/prompt_texts.h"

#include "base/file.h"
#include "text/chat/python_constants.h"
#include "text/fixtures.h"

namespace lockstep::testing {
namespace {

constexpr const char* kEncoderSource = R"py("""A docstring.
TOOLS_TEMPLATE = "not this"
"""
response_format_template: str = (
    "Schema:\n{schema}"  # a comment with a quote: "
)
TOOLS_TEMPLATE = """Call "<{dsml_token}x>" {{after}} {thinking_end_token}
{tool_schemas}
Done."""

def render():
    TOOLS_TEMPLATE = "nor this"
)py";

void write_encoder(const TempDir& folder, std::string_view source,
                   const char* name = "encoding_dsv4.py") {
  std::filesystem::create_directory(folder.path() / "encoding");
  write_file(folder.path() / "encoding" / name, source);
}

TEST(PythonConstants, ReadsOnlyLiterals) {
  const PythonConstants constants = read_python_constants(R"py(
A = 'it\'s' "\t\x41\u2014\q" + r'\n'
B = """one \
line"""
C: Dict[str, str] = {"low": "", 'high': ("a, " "b"),}
NAME = A + "x"
FORMATTED = f"{A}"
METHOD = "a".upper()
PAIR = ("a", "b")
A == "compared"
OPEN = """never closed
)py");
  EXPECT_EQ(constants,
            (PythonConstants{
                {"A", "it's\tA—\\q\\n"}, {"B", "one line"}, {"C.low", ""}, {"C.high", "a, b"}}));
}

TEST(PythonConstants, AFileCutAnywhereGivesNoWrongTemplate) {
  const std::string_view source = kEncoderSource;
  const std::string whole = read_python_constants(source).at("TOOLS_TEMPLATE");
  for (size_t length = 0; length < source.size(); ++length) {
    const std::string found = read_python_constants(source.substr(0, length))["TOOLS_TEMPLATE"];
    ASSERT_TRUE(found.empty() || found == whole) << length;
  }
}

TEST(PromptTexts, ComeFromTheEncoderWithBomAndCrlf) {
  const TempDir folder;
  write_encoder(folder, "\xEF\xBB\xBF" + replaced(kEncoderSource, "\n", "\r\n"));
  const PromptTexts texts(ChatFormat::kV4, texts_in(folder.path()));
  EXPECT_EQ(texts.get(PromptTexts::kToolsHead), "Call \"<｜DSML｜x>\" {after} </think>\n");
  EXPECT_EQ(texts.get(PromptTexts::kToolsTail), "\nDone.");
  EXPECT_EQ(texts.get(PromptTexts::kSchemaHead), "Schema:\n");
}

TEST(PromptTexts, EffortLevelsFollowTheCheckpoint) {
  const TempDir folder;
  const auto levels = [&] {
    const PromptTexts texts(ChatFormat::kV4, texts_in(folder.path()));
    return texts.get(PromptTexts::kHighEffort) + "|" + texts.get(PromptTexts::kMaxEffort);
  };
  write_encoder(folder, "REASONING_EFFORT_MAX = 'A'");
  EXPECT_EQ(levels(), "|A");
  write_encoder(folder, "REASONING_EFFORT_PROMPTS = {'low': '', 'high': 'A', 'max': 'B'}");
  EXPECT_EQ(levels(), "A|B");
  write_file(folder.path() / "prompt_strings.json", R"({"tools_tail": ""})");
  EXPECT_EQ(levels(), "A|B");
  write_file(folder.path() / "prompt_strings.json", R"({"effort_a": "a"})");
  EXPECT_EQ(levels(), "|a");
  write_file(folder.path() / "prompt_strings.json", R"({"effort_a": "a", "effort_b": "b"})");
  EXPECT_EQ(levels(), "a|b");
  write_file(folder.path() / "prompt_strings.json", R"({"effort_a": 1})");
  EXPECT_CONTAINS(error_of(levels), "prompt_strings.json: `effort_a` must be a string");
}

TEST(PromptTexts, V41HasItsOwnEncoderAndKeys) {
  const TempDir folder;
  const auto read = [&] {
    const PromptTexts texts(ChatFormat::kV41, texts_in(folder.path()));
    return texts.get(PromptTexts::kEffortHead) + "|" + texts.get(PromptTexts::kEffortTail) + "|" +
           texts.get(PromptTexts::kToolsHead);
  };
  write_encoder(folder, kEncoderSource);
  write_encoder(folder, R"py(
REASONING_EFFORT_TEMPLATE = (
    "Try {budget} "
    "times\n"
)
LEVELS: Dict[str, int] = {"low": 50}
TOOLS_TEMPLATE = """<{dsml_token}{tc_block_name}>{tool_call_tag_name}{tool_parameter_tag_name}
{tool_schemas}"""
)py",
                "encoding.py");
  EXPECT_EQ(read(), "Try | times\n|<｜DSML｜ calls> invoke parameter\n");
  write_file(folder.path() / "prompt_strings.json",
             R"({"effort_v41": "a{N}b", "tools_head_v4": "old", "tools_head_v41": "new"})");
  EXPECT_EQ(read(), "a|b|new");
  write_file(folder.path() / "prompt_strings.json", R"({"effort_v41": "a"})");
  EXPECT_CONTAINS(error_of(read), "prompt_strings.json: `effort_v41` must hold {N}");
}

TEST(JinjaConstants, ReadsOnlyLiteralsAndEarlierNames) {
  EXPECT_EQ(read_jinja_constants(R"(
{%- set a = 'it\'s %}' -%}{% set b = "<" + a ~ '\n' %}
{# {% set comment = 'x' %} #} {% set a = 'again' %}
{% set unknown = a + messages %}{% set filtered = a | upper %}{% set ns.field = 'x' %}
{% set open = 'never closed)"),
            (PythonConstants{{"a", "it's %}"}, {"b", "<it's %}\n"}}));
}

TEST(JinjaConstants, DoublingANameIsBounded) {
  std::string source = "{% set a0 = 'xx' %}";
  for (int i = 0; i < 60; ++i) {
    const std::string last = "a" + std::to_string(i);
    source.append("{% set a").append(std::to_string(i + 1)).append(" = ");
    source.append(last).append(" + ").append(last).append(" %}");
  }
  const PythonConstants constants = read_jinja_constants(source);
  EXPECT_EQ(constants.at("a3"), std::string(16, 'x'));
  EXPECT_FALSE(constants.contains("a20"));
}

TEST(PromptTexts, OurOwnWordingHasTheFormatsTagsAndEffort) {
  const TempDir folder;
  const auto render = [&](ChatFormat format) {
    const Tokenizer tokenizer = tokenizer_from(toy_tokenizer_json(format));
    return tokenizer.decode(
        PromptFormat(format, tokenizer, texts_in(folder.path()))
            .render({.messages = {{Role::kUser, "q"}}, .thinking = true, .tools = {{"f"}}}));
  };
  ::testing::internal::CaptureStderr();
  const std::string v4 = render(ChatFormat::kV4);
  const std::string v41 = render(ChatFormat::kV41);
  EXPECT_CONTAINS(::testing::internal::GetCapturedStderr(), "encoding/encoding.py is missing");
  EXPECT_CONTAINS(v4, "VALUE</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>");
  EXPECT_CONTAINS(v41, "VALUE</｜DSML｜ parameter>\n</｜DSML｜ invoke>\n</｜DSML｜ calls>");
  EXPECT_CONTAINS(v41, ": 50\n\n");
}

TEST(PromptTexts, AMissingTextWarnsOnceWhenFirstNeeded) {
  const TempDir folder;
  const PromptFormat format(ChatFormat::kV4, tokenizer_from(toy_tokenizer_json()),
                            texts_in(folder.path()));
  Conversation chat{.messages = {{Role::kUser, "q"}}, .thinking = true};
  const auto log_of_render = [&] {
    ::testing::internal::CaptureStderr();
    format.render(chat);
    return ::testing::internal::GetCapturedStderr();
  };
  EXPECT_EQ(log_of_render(), "");
  chat.tools = {{"f"}};
  EXPECT_CONTAINS(log_of_render(), "encoding/encoding_dsv4.py is missing");
  EXPECT_EQ(log_of_render(), "");
}

}  // namespace
}  // namespace lockstep::testing
