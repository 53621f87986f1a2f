#include "checkpoint/settings.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace lockstep {
namespace {

// A short form for messages. Nested values are not printed, because printing recurses.
std::string describe(const Json& value) {
  constexpr size_t kLongest = 80;
  if (std::any_of(value.begin(), value.end(), [](const Json& v) { return v.is_structured(); })) {
    return fmt::format("a nested {}", value.type_name());
  }
  const std::string text =
      value.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
  return text.size() <= kLongest ? text : text.substr(0, kLongest) + "...";
}

bool is_number_in(const Json& value, double low, double high) {
  return value.is_number() && value.get<double>() >= low && value.get<double>() <= high;
}

// Some tools write 65536 as 65536.0.
bool is_integer_in(const Json& value, int low, int high) {
  return is_number_in(value, low, high) && std::trunc(value.get<double>()) == value.get<double>();
}

}  // namespace

Settings::Settings(const Json& object, std::string_view source, std::string prefix,
                   const KeyNames* names)
    : object_(&object), source_(source), prefix_(std::move(prefix)), names_(names) {
  if (!object.is_object()) fail("{} is not a JSON object. Download it again.", source);
}

bool Settings::has(std::string_view key) const {
  const auto found = object_->find(std::string(key));
  return found != object_->end() && !found->is_null();
}

bool Settings::is_list(std::string_view key) const { return has(key) && value(key).is_array(); }

const Json& Settings::value(std::string_view key) const {
  if (!has(key)) fail("{}: {} is missing. {}", source_, name_of(key), fix());
  return object_->at(std::string(key));
}

std::string Settings::name_of(std::string_view key) const {
  if (names_ == nullptr) return fmt::format("{}{}", prefix_, key);
  const auto found = names_->names.find(key);
  return found != names_->names.end() ? found->second : std::string(key);
}

std::string_view Settings::fix() const {
  return names_ != nullptr ? names_->fix : "Restore the config.json that came with the weights.";
}

Settings Settings::section(std::string_view key) const {
  if (!value(key).is_object()) invalid(key, "an object");
  return {value(key), source_, fmt::format("{}{}.", prefix_, key), names_};
}

int Settings::integer(std::string_view key, int low, int high, std::optional<int> fallback) const {
  if (!has(key) && fallback >= low && fallback <= high) return *fallback;
  if (!is_integer_in(value(key), low, high)) {
    invalid(key, fmt::format("a whole number from {} to {}", low, high));
  }
  return value(key).get<int>();
}

double Settings::number(std::string_view key, double low, double high,
                        std::optional<double> fallback) const {
  if (!has(key) && fallback >= low && fallback <= high) return *fallback;
  if (!is_number_in(value(key), low, high)) {
    invalid(key, fmt::format("a number from {} to {}", low, high));
  }
  return value(key).get<double>();
}

std::string Settings::text(std::string_view key) const {
  if (!value(key).is_string()) invalid(key, "a string");
  return value(key).get<std::string>();
}

std::vector<int> Settings::integers(std::string_view key, int low, int high) const {
  const Json& list = value(key);
  const auto fits = [&](const Json& item) { return is_integer_in(item, low, high); };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), fits)) {
    invalid(key, fmt::format("a list of whole numbers from {} to {}", low, high));
  }
  return list.get<std::vector<int>>();
}

std::vector<int> Settings::ascending(std::string_view key, int low, int high) const {
  std::vector<int> list = integers(key, low, high);
  if (std::ranges::adjacent_find(list, std::greater_equal()) != list.end())
    invalid(key, "in ascending order, without repeats");
  return list;
}

std::vector<std::string> Settings::texts(std::string_view key) const {
  const Json& list = value(key);
  const auto is_text = [](const Json& item) { return item.is_string(); };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_text)) {
    invalid(key, "a list of strings");
  }
  return list.get<std::vector<std::string>>();
}

void Settings::allow_only(std::string_view key, std::string_view supported) const {
  if (has(key) && value(key) != parse_json(supported, key)) {
    unsupported(key, fmt::format("only {}", supported));
  }
}

void Settings::allow_only_keys(std::initializer_list<std::string_view> known) const {
  for (const auto& item : object_->items()) {
    if (has(item.key()) && std::find(known.begin(), known.end(), item.key()) == known.end()) {
      unsupported(item.key(), "only models without this setting");
    }
  }
}

void Settings::invalid(std::string_view key, std::string_view rule) const {
  fail("{}: {} is {}, but it must be {}. {}", source_, name_of(key), describe(value(key)), rule,
       fix());
}

void Settings::unsupported(std::string_view key, std::string_view supported) const {
  fail(
      "{}: {} is {}, which is not supported: Lockstep runs {}. Use a DeepSeek V4 or V4.1 "
      "checkpoint in the official format.",
      source_, name_of(key), describe(value(key)), supported);
}

}  // namespace lockstep
