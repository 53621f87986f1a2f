// An input is a byte of settings and a reply, in which \xFF stands for the DSML token and \xFE for
// the end of the reasoning.

#include "fuzz/target.h"
#include "text/chat/reply_parser.h"
#include "text/control_tokens.h"
#include "text/json_field.h"
#include "text/utf8.h"

namespace lockstep::fuzz {
namespace {

// Spells the reply with BPE's tokens, in stretches of at most `stretch` bytes.
std::vector<int32_t> spell_reply(std::string_view reply, size_t stretch) {
  const Tokenizer& tokenizer = demo_tokenizer();
  static const int32_t dsml = tokenizer.find(kDsmlToken).value();
  static const int32_t end_think = tokenizer.find(kEndThinkToken).value();
  std::vector<int32_t> tokens;
  while (!reply.empty()) {
    std::string_view text = reply.substr(0, stretch);
    text = text.substr(0, find_invalid_utf8(text));
    if (text.size() > 1) {
      for (const int32_t token : tokenizer.encode_plain(text)) tokens.push_back(token);
    } else {
      const char byte = reply[0];
      tokens.push_back(byte == '\xFF' ? dsml : byte == '\xFE' ? end_think : byte_token(byte));
    }
    reply.remove_prefix(std::max<size_t>(text.size(), 1));
  }
  return tokens;
}

Reply parse_reply(ReplyParser parser, const std::vector<int32_t>& tokens, ReplyEnd end) {
  Reply whole;
  const auto add = [&](const Reply& part) {
    REQUIRE(is_utf8(part.reasoning) && is_utf8(part.content));
    REQUIRE(part.reasoning.empty() || (whole.content.empty() && whole.tool_calls.empty()));
    whole += part;
  };
  for (const int32_t token : tokens) add(parser.push(token));
  add(parser.finish(end));
  return whole;
}

void run_dsml(std::string_view input) {
  static const std::vector<Tool> tools = {{"f"}, {"g", "", R"({"properties": {"arguments": {}}})"}};
  constexpr ReplyStart kStarts[] = {ReplyStart::kContent, ReplyStart::kReasoning,
                                    ReplyStart::kToolCalls, ReplyStart::kContent};
  const unsigned settings = take_byte(input);
  const ChatFormat format = (settings & 64) != 0 ? ChatFormat::kV41 : ChatFormat::kV4;
  const ReplyParser parser(demo_tokenizer(), format, kStarts[settings % 4],
                           settings % 4 == 3 ? std::vector<Tool>() : tools);
  const ReplyEnd end = (settings & 4) != 0 ? ReplyEnd::kCutOff : ReplyEnd::kComplete;

  std::vector<int32_t> bytes = spell_reply(input, 1);
  const Reply reply = parse_reply(parser, bytes, end);
  REQUIRE(parse_reply(parser, spell_reply(input, 2 + settings / 8), end) == reply);
  REQUIRE(parse_reply(parser, spell_reply(input, input.size()), end) == reply);

  for (const ToolCall& call : reply.tool_calls) {
    REQUIRE(call.name == "f" || call.name == "g");
    const auto arguments = try_parse_json(call.arguments);
    REQUIRE(arguments && arguments->root().is_object());
  }

  // Nothing is lost but calls, the tags of their block, and a call that was cut off.
  const bool has_block =
      settings % 4 == 2 || input.find(dialect_of(format).calls_tag) != std::string_view::npos;
  if (!reply.tool_calls.empty() || has_block || end == ReplyEnd::kCutOff) return;
  const size_t thought = parser.in_reasoning() ? std::min(input.find('\xFE'), input.size()) : 0;
  const size_t answer = parser.in_reasoning() ? std::min(thought + 1, input.size()) : 0;
  REQUIRE(reply.reasoning == demo_tokenizer().decode(std::span(bytes).first(thought)));
  REQUIRE(reply.content == demo_tokenizer().decode(std::span(bytes).subspan(answer)));
}

}  // namespace

Target dsml_target() {
  const auto tag = [](const std::string& text) { return "<\xFF" + text + ">"; };
  const auto end_tag = [](const std::string& text) { return "</\xFF" + text + ">\n"; };
  const auto parameter = [&](const std::string& key, const char* is_string, const char* value) {
    return tag("parameter name=\"" + key + "\" string=\"" + is_string + "\"") + value +
           end_tag("parameter");
  };
  const auto call = [&](const std::string& name, const std::string& parameters) {
    return tag("invoke name=\"" + name + "\"") + "\n" + parameters + end_tag("invoke");
  };
  const std::string plain =
      call("f", parameter("a", "true", "é \"</\n") + parameter("b", "false", "[1, {\"c\": null}]"));
  const std::string wrapped = parameter("arguments", "false", R"({"a": 1.5e3})");
  const std::string open = tag("tool_calls") + "\n";
  const std::string close = end_tag("tool_calls");
  const std::string v41 = tag(" calls") + "\n" + tag(" invoke name=\"g\"") + "\n" +
                          tag(" parameter name=\"arguments\"") + "7" + end_tag(" parameter") +
                          end_tag(" invoke") + end_tag(" calls");
  return {run_dsml,
          {"0Sure.\n\n" + open + plain + call("g", "") + close + "Done 😀",
           "1Think\xFE" + open + call("f", wrapped) + close, "1So " + plain + "\xFE",
           "2" + call("g", wrapped) + close, "3a <\xFF b\n\n", "4\n\n" + tag("calls") + plain,
           "@Sure.\n\n" + v41, "AThink\xFE" + v41},
          {"<\xFF", "</\xFF", "\n\n", "\xFE", "\xE4\xB8", "\\ud800", "[[[[[[[[", "]]]]]]]]", open,
           close, end_tag("invoke"), end_tag("parameter"), "｜DSML｜", "\xEF\xBB\xBF"},
          false};
}

}  // namespace lockstep::fuzz
