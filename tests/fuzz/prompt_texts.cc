// An input is a prompt_strings.json if it starts with a brace, and otherwise the Python encoder.

#include "text/chat/prompt_texts.h"

#include <fmt/format.h>

#include "fuzz/target.h"
#include "text/chat/prompt_format.h"
#include "text/chat/python_constants.h"

namespace lockstep::fuzz {
namespace {

void check_constants(std::string_view source) {
  const PythonConstants constants = read_python_constants(source);
  for (const auto& [name, value] : constants) REQUIRE(is_utf8(name) && is_utf8(value));
  for (const auto& [name, value] : read_jinja_constants(source))
    REQUIRE(is_utf8(name) && is_utf8(value));

  std::string with_crlf;
  std::string literal;
  for (const char byte : source) {
    with_crlf += byte == '\n' ? "\r\n" : std::string(1, byte);
    const bool is_special = byte == '\\' || byte == '"' || (byte >= 0 && byte < ' ');
    literal += is_special ? fmt::format("\\x{:02x}", +byte) : std::string(1, byte);
  }
  REQUIRE(read_python_constants(with_crlf) == constants);
  // Quoted, the source is only a text.
  const PythonConstants quoted = read_python_constants("TEXT = \"" + literal + "\"\n");
  REQUIRE(is_utf8(source) ? quoted.size() == 1 && quoted.at("TEXT") == source : quoted.empty());
}

// The texts reach the prompt unchanged, and in their order.
void check_texts(const std::filesystem::path& folder) {
  using enum PromptTexts::Name;
  const PromptTexts texts(ChatFormat::kV4, texts_in(folder));
  if (refused([&] { texts.get(kHighEffort); })) return;
  REQUIRE(is_utf8(texts.get(kHighEffort)));
  const Conversation conversation = {.messages = {{Role::kUser, "Hi"}},
                                     .thinking = true,
                                     .effort = Effort::kMax,
                                     .tools = {{"f"}},
                                     .response_schema = "{}"};
  const std::string expected =
      "<｜begin▁of▁sentence｜>" + texts.get(kMaxEffort) + "\n\n" + texts.get(kToolsHead) +
      R"({"name": "f", "description": "", "parameters": {}})" + texts.get(kToolsTail) + "\n\n" +
      texts.get(kSchemaHead) + "{}" + texts.get(kSchemaTail) + "<｜User｜>Hi<｜Assistant｜><think>";
  const PromptFormat format(ChatFormat::kV4, demo_tokenizer(), texts_in(folder));
  REQUIRE(demo_tokenizer().decode(format.render(conversation)) == expected);
}

void check_v41_texts(const std::filesystem::path& folder) {
  const PromptTexts texts(ChatFormat::kV41, texts_in(folder));
  if (refused([&] { texts.get(PromptTexts::kEffortHead); })) return;
  for (int name = 0; name < PromptTexts::kCount; ++name) {
    REQUIRE(is_utf8(texts.get(static_cast<PromptTexts::Name>(name))));
  }
}

void run_prompt_texts(std::string_view input) {
  if (input.starts_with('{')) {
    const std::filesystem::path folder =
        scratch_file("strings/prompt_strings.json", input).parent_path();
    check_texts(folder);
    check_v41_texts(folder);
    return;
  }
  check_constants(input);
  check_texts(scratch_file("python/encoding/encoding_dsv4.py", input).parent_path().parent_path());
  check_v41_texts(scratch_file("python/encoding/encoding.py", input).parent_path().parent_path());
}

constexpr const char* kEncoderSeed = R"py("""A module's text."""
import json  # it's 'unused'
TOOLS_TEMPLATE = """Tools <{dsml_token}x> {{a}} {thinking_start_token}\
{tool_schemas}
{thinking_end_token}"""
response_format_template: str = ("Fit\n" + '{schema}' r"\n")
REASONING_EFFORT_PROMPTS = {"low": "", "high": u"\u00e9\x41\U0001F600",
                            "max": ('Hard' "er")}
REASONING_EFFORT_TEMPLATE = ("At {budget} " "{tc_block_name}")
def f():
    TOOLS_TEMPLATE = f"{x}"
)py";

}  // namespace

Target prompt_texts_target() {
  return {run_prompt_texts,
          {kEncoderSeed, "x{%- set a = 'A\\n' -%}{# b #}{% set b = (a ~ \"B\") + a %}",
           "REASONING_EFFORT_MAX = \\\n 'Hard'\n",
           R"({"effort_a":"A","effort_b":"B<think>","tools_head_v4":"｜DSML｜ é",)"
           R"("effort_v41":"At {N}.","tools_tail":"\n","response_format_head":"Fit:"})"},
          {"'''", R"(""")", "\\N{", "\\ud800", "\\0", "\\\n", "\r\n", "{{", "}}", "{schema}",
           "{dsml_token}", "==", "+=", "b'", "\xEF\xBB\xBF"}};
}

}  // namespace lockstep::fuzz
