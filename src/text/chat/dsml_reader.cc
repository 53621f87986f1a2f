#include "text/chat/dsml_reader.h"

#include <optional>

#include "base/error.h"
#include "text/control_tokens.h"
#include "text/grammar/schema.h"
#include "text/json_field.h"
#include "text/python_json.h"

namespace lockstep {
namespace {

constexpr std::string_view kOpening = "<\xFF";
constexpr std::string_view kClosing = "</\xFF";
constexpr std::string_view kValueEnd = "</\xFFparameter>";
constexpr size_t kMaxTagLength = 1024;

bool could_be(std::string_view text, std::string_view start) {
  return text.starts_with(start) || start.starts_with(text);
}

// What follows the mark, up to the first attribute.
std::string_view name_of(std::string_view tag) {
  tag.remove_prefix(tag.find(kDsmlMark) + 1);
  return tag.substr(0, tag.find_first_of(" >"));
}

// `start` is such as ` name="`.
std::optional<std::string_view> attribute(std::string_view tag, std::string_view start) {
  const size_t at = tag.find(start);
  if (at == std::string_view::npos) return std::nullopt;
  tag.remove_prefix(at + start.size());
  return tag.substr(0, tag.find('"'));
}

bool is_json_object(std::string_view text) {
  const auto document = try_parse_json(text);
  return document && document->root().is_object();
}

// The name may stand behind a reference or in a combination, which compiling resolves.
bool has_arguments_property(const Tool& tool) try {
  constexpr std::string_view kName = R"("arguments")";
  if (tool.parameters.find(kName) == std::string::npos) return false;
  const Schema schema = compile_schema(tool.parameters, tool.name);
  for (const int shape : schema.choices[schema.root].shapes) {
    for (const Schema::Property& property : schema.shapes[shape].properties) {
      if (property.name == kName) return true;
    }
  }
  return false;
} catch (const Error&) {
  return false;  // Refusing a schema is the constraint's job.
}

}  // namespace

std::string spell_marks(std::string_view text) {
  std::string spelled;
  for (const char& byte : text) {
    spelled += byte == kDsmlMark ? kDsmlToken : std::string_view(&byte, 1);
  }
  return spelled;
}

DsmlReader::DsmlReader(const std::vector<Tool>& tools) {
  for (const Tool& tool : tools) takes_arguments_key_[tool.name] = has_arguments_property(tool);
}

DsmlReader::Event DsmlReader::push(char byte) {
  if (state_ == State::kInValue) {
    std::string& value = parameters_.back().value;
    value += byte;
    if (value.ends_with(kValueEnd)) {
      value.resize(value.size() - kValueEnd.size());
      value = spell_marks(value);
      state_ = State::kInCall;
    }
    return Event::kNone;
  }

  if (tag_.empty() && std::string_view(" \t\r\n").find(byte) != std::string_view::npos) {
    return Event::kNone;
  }
  tag_ += byte;
  const bool is_tag = could_be(tag_, kOpening) || could_be(tag_, kClosing);
  if (!is_tag || byte == '\n' || tag_.size() > kMaxTagLength) return Event::kMismatch;
  if (byte == '"') in_quotes_ = !in_quotes_;
  if (byte != '>' || in_quotes_) return Event::kNone;

  const Event event = state_ == State::kOutside ? read_outer_tag(tag_) : read_inner_tag(tag_);
  tag_.clear();
  return event;
}

void DsmlReader::reset() {
  state_ = State::kOutside;
  tag_.clear();
  in_quotes_ = false;
}

DsmlReader::Event DsmlReader::read_outer_tag(std::string_view tag) {
  const std::string_view name = name_of(tag);
  const bool opens = tag.starts_with(kOpening);
  if (name == "tool_calls") return opens ? Event::kBlockStart : Event::kBlockEnd;
  // Any other tag between calls may be a misspelt outer one.
  if (name != "invoke" && name != "parameter") return Event::kNone;

  call_.name = attribute(tag, " name=\"").value_or("");
  if (!opens || name != "invoke" || !takes_arguments_key_.contains(call_.name)) {
    return Event::kMismatch;
  }
  parameters_.clear();
  state_ = State::kInCall;
  return Event::kNone;
}

DsmlReader::Event DsmlReader::read_inner_tag(std::string_view tag) {
  const bool opens = tag.starts_with(kOpening);
  if (!opens && name_of(tag) == "invoke") {
    call_.arguments = arguments();
    state_ = State::kOutside;
    return Event::kCall;
  }
  const std::optional<std::string_view> key = attribute(tag, " name=\"");
  if (!opens || name_of(tag) != "parameter" || !key) return Event::kMismatch;
  const bool is_string = tag.find(R"( string="true")") != std::string_view::npos;
  parameters_.push_back({spell_marks(*key), "", is_string});
  state_ = State::kInValue;
  return Event::kNone;
}

std::string DsmlReader::arguments() const {
  // The model sometimes wraps all the parameters in one of this name.
  if (parameters_.size() == 1 && parameters_[0].key == "arguments" &&
      !takes_arguments_key_.at(call_.name) && is_json_object(parameters_[0].value)) {
    return parameters_[0].value;
  }

  // A repeated key keeps its last value, as in JSON.
  std::unordered_map<std::string_view, const Parameter*> last;
  for (const Parameter& parameter : parameters_) last[parameter.key] = &parameter;
  std::string json = "{";
  for (const Parameter& parameter : parameters_) {
    if (last[parameter.key] != &parameter) continue;
    if (json.size() > 1) json += ", ";
    const bool is_json = !parameter.is_string && try_parse_json(parameter.value);
    json.append(python_json_string(parameter.key)).append(": ");
    json += is_json ? parameter.value : python_json_string(parameter.value);
  }
  return json + "}";
}

}  // namespace lockstep
