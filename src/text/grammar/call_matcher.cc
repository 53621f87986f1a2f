#include "text/grammar/call_matcher.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "text/chat/dialect.h"
#include "text/chat/dsml_reader.h"
#include "text/python_json.h"
#include "text/utf8.h"

namespace lockstep {
namespace {

// With this, a tag stays within what DsmlReader takes.
constexpr size_t kMaxNameBytes = 4 * kMaxParameterNameLength;

// `name` is spelled as JSON.
bool fits_in_tag(std::string_view name) {
  for (size_t at = 0; at < name.size(); ++at) {
    if (name[at] != '\\') continue;
    ++at;
    if (name[at] == '"' || name[at] == 'n') return false;
  }
  return name.size() <= kMaxNameBytes + 2;
}

// Null if there is none.
const char* obstacle_to_calls(const Schema& schema) {
  if (!JsonMatcher(schema).push('{')) return "allows no object; correct it";
  for (const int shape : schema.choices[schema.root].shapes) {
    for (const Schema::Property& property : schema.shapes[shape].properties) {
      if (fits_in_tag(property.name)) continue;
      return "has a parameter whose name is too long, or holds a quote or a line break; rename it";
    }
  }
  return nullptr;
}

}  // namespace

Schema compile_tool(const Tool& tool, Budget* budget) {
  if (!fits_in_tag(python_json_string(tool.name))) {
    fail("the name of tool {} is over {} bytes long, or holds a quote or a line break; rename it",
         excerpt(tool.name), kMaxNameBytes);
  }
  const std::string source = "the schema of tool " + excerpt(tool.name);
  Schema schema = compile_schema(tool.parameters, source,
                                 {.strict = tool.strict, .of_tool = true, .budget = budget});
  const char* obstacle = obstacle_to_calls(schema);
  if (obstacle == nullptr) return schema;
  if (tool.strict) fail("{} {}", source, obstacle);
  return compile_schema("{}", source);
}

// The stretches of a block that leave no choice, each up to the next byte that is one.
struct CallMatcher::Markup {
  explicit Markup(const Dialect& dialect)
      : open_call(fmt::format("{} name=\"", dialect.invoke_tag)),
        open_block(fmt::format("\n\n<{0}{1}>\n<{0}{2}", kDsmlMark, dialect.calls_tag, open_call)),
        open_parameter(fmt::format("{} name=\"", dialect.parameter_tag)),
        close_parameter(fmt::format("{}>\n<", dialect.parameter_tag)),
        close_call(fmt::format("{}{}>\n<", kDsmlMark, dialect.invoke_tag)),
        close_empty_call("</" + close_call),
        close_block(fmt::format("{}{}>", kDsmlMark, dialect.calls_tag)) {}

  std::string open_call;
  std::string open_block;
  std::string open_parameter;
  std::string close_parameter;
  std::string close_call;
  std::string close_empty_call;
  std::string close_block;
};

CallMatcher::CallMatcher(ChatFormat format, const ToolSchemas& tools, bool several_calls)
    : tools_(&tools), several_calls_(several_calls) {
  static const Markup v4(kV4Dialect);
  static const Markup v41(kV41Dialect);
  markup_ = format == ChatFormat::kV41 ? &v41 : &v4;
}

bool CallMatcher::push(char byte) {
  if (!fixed_.empty()) {
    if (byte != fixed_.front()) return false;
    fixed_.remove_prefix(1);
    return true;
  }
  switch (phase_) {
    case Phase::kLead: {
      const std::string_view lead = markup_->open_block;
      return expect(lead.substr(byte == '<' ? 2 : 0), Phase::kName) && push(byte);
    }
    case Phase::kName:
      return push_name(byte);
    case Phase::kFirstLine:
      if (byte == '<') return expect("", Phase::kInnerTag);
      return byte == '\n' && push_arguments("}") &&
             expect(markup_->close_empty_call, Phase::kOuterTag);
    case Phase::kInnerTag:
      return push_inner_tag(byte);
    case Phase::kKey:
      if (byte == '"') return push_arguments("\":") && expect(" string=\"", Phase::kKind);
      return byte != '\n' && push_escaped(byte);
    case Phase::kKind:
      return push_kind(byte);
    case Phase::kRawValue:
    case Phase::kJsonValue:
      return push_value(byte);
    case Phase::kOuterTag:
      if (byte == kDsmlMark) return several_calls_ && expect(markup_->open_call, Phase::kName);
      return byte == '/' && expect(markup_->close_block, Phase::kEnd);
    case Phase::kEnd:
      break;
  }
  return false;
}

bool CallMatcher::push(std::string_view bytes) {
  return std::ranges::all_of(bytes, [&](char byte) { return push(byte); });
}

int CallMatcher::free_characters() const {
  return fixed_.empty() && arguments_ ? arguments_->free_characters() : 0;
}

std::vector<TextMatcher> CallMatcher::take_patterns() {
  if (!fixed_.empty() || !arguments_) return {};
  return arguments_->take_patterns();
}

bool CallMatcher::expect(std::string_view fixed, Phase next) {
  fixed_ = fixed;
  phase_ = next;
  return true;
}

bool CallMatcher::push_name(char byte) {
  if (byte != '"') name_ += byte;
  const auto tool = tools_->lower_bound(name_);
  if (tool == tools_->end()) return false;
  if (byte != '"') return tool->first.starts_with(name_);
  if (tool->first != name_) return false;
  name_.clear();
  has_parameters_ = false;
  arguments_.emplace(tool->second, kMaxParameterNameLength);
  return push_arguments("{") && expect(">\n", Phase::kFirstLine);
}

bool CallMatcher::push_inner_tag(char byte) {
  if (byte == '/') return push_arguments("}") && expect(markup_->close_call, Phase::kOuterTag);
  return byte == kDsmlMark && push_arguments(std::exchange(has_parameters_, true) ? ",\"" : "\"") &&
         expect(markup_->open_parameter, Phase::kKey);
}

bool CallMatcher::push_kind(char byte) {
  if (byte == 't') return push_arguments("\"") && expect("rue\">", Phase::kRawValue);
  const auto may_start = [&](char first) { return CallMatcher(*this).push_arguments({&first, 1}); };
  return byte == 'f' && std::ranges::any_of(std::string_view("{[-0123456789tfn"), may_start) &&
         expect("alse\">", Phase::kJsonValue);
}

bool CallMatcher::push_value(char byte) {
  if (byte == kDsmlMark) {
    if (!if_closing_ || !has_slash_) return false;
    arguments_ = *std::exchange(if_closing_, nullptr);
    return expect(markup_->close_parameter, Phase::kInnerTag);
  }
  if (byte != '/' || has_slash_) if_closing_.reset();
  has_slash_ = byte == '/';
  if (byte == '<' && arguments_) {
    JsonMatcher ended = *arguments_;
    const bool can_end = phase_ == Phase::kRawValue ? ended.push('"') : ended.end_value();
    if (can_end && ended.depth() == 1)
      if_closing_ = std::make_shared<JsonMatcher>(std::move(ended));
  }
  if (!extend_value(byte)) arguments_.reset();
  return arguments_ || if_closing_;
}

bool CallMatcher::extend_value(char byte) {
  if (!arguments_) return false;
  if (phase_ == Phase::kRawValue) return push_escaped(byte);
  // The punctuation around a parameter is ours to add, and a string is written raw.
  const bool is_ours = std::string_view(",}\" \n").find(byte) != std::string_view::npos;
  return !(is_ours && arguments_->depth() == 1) && arguments_->push(byte);
}

bool CallMatcher::push_escaped(char byte) {
  if (byte != '"' && byte != '\\' && static_cast<unsigned char>(byte) >= 0x20) {
    return arguments_ && arguments_->push(byte);
  }
  const std::string quoted = python_json_string({&byte, 1});
  return push_arguments(std::string_view(quoted).substr(1, quoted.size() - 2));
}

}  // namespace lockstep
