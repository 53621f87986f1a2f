#pragma once

#include <CLI/CLI.hpp>
#include <charconv>

#include "base/error.h"
#include "base/sizes.h"

namespace lockstep {

// CLI11 reads "[a, b]" as a list, "[[aa]]" as an escape and "{}" as an empty list. A final NUL,
// which no argument can hold, keeps such a word as typed.
inline std::string shielded(const std::string& word) {
  return word.ends_with(']') || word.ends_with('}') ? word + '\0' : word;
}

inline std::string unshielded(const std::string& word) { return word.substr(0, word.find('\0')); }

// Adds flags to one command. Values are read as text, so that every message has one form and a
// leading zero does not mean octal.
class Flags {
 public:
  Flags(CLI::App& app, const char* name, const char* help, std::function<int()> run, int& status)
      : command_(*app.add_subcommand(name, help)) {
    command_.callback([run = std::move(run), &status] { status = run(); });
  }

  // Later flags are listed under this heading.
  void section(const char* heading) { command_.option_defaults()->group(heading); }

  CLI::Option* custom(const std::string& name, const char* type, const std::string& help,
                      const std::function<void(const std::string&)>& read) {
    const auto read_all = [name, read](const CLI::results_t& values) {
      try {
        for (const std::string& value : values) read(unshielded(value));
      } catch (const Error& error) {
        throw CLI::ValidationError(name, error.what());
      }
      return true;
    };
    return command_.add_option(name, read_all, help)->type_name(type)->take_last();
  }

  CLI::Option* text(const std::string& name, const char* type, std::string& value,
                    const std::string& help) {
    return custom(name, type, help, [&value](const std::string& typed) { value = typed; });
  }

  // May be given several times, with one value each time.
  CLI::Option* texts(const std::string& name, const char* type, std::vector<std::string>& values,
                     const std::string& help) {
    return custom(name, type, help,
                  [&values](const std::string& typed) { values.push_back(typed); })
        ->take_all();
  }

  template <typename Target, typename Number>
  CLI::Option* number(const std::string& name, Target& value, Number least, Number most,
                      const std::string& help) {
    return custom(name, std::is_integral_v<Number> ? "N" : "X", help,
                  [&value, least, most](const std::string& typed) {
                    value = read_number(typed, least, most);
                  });
  }

  void numbers(const std::string& name, std::vector<int>& values, int least, int most,
               const std::string& help) {
    custom(name, "N,...", help, [&values, least, most](const std::string& typed) {
      values.clear();
      for (const std::string& each : CLI::detail::split(typed, ','))
        values.push_back(read_number(each, least, most));
    });
  }

  template <typename Target>
  void size(const std::string& name, Target& value, const std::string& help) {
    custom(name, "SIZE", help, [&value](const std::string& typed) { value = parse_size(typed); });
  }

  // The names are those of the enumerators, in order.
  template <typename Enum, typename Target>
  void choice(const std::string& name, Target& value, const std::vector<std::string>& names,
              const std::string& help) {
    custom(name, CLI::detail::join(names, "|").c_str(), help,
           [&value, names](const std::string& typed) {
             const auto found = std::find(names.begin(), names.end(), typed);
             if (found == names.end())
               fail("\"{}\" is not known. Choose from {}.", typed, CLI::detail::join(names, ", "));
             value = static_cast<Enum>(found - names.begin());
           });
  }

  void toggle(const std::string& name, bool& value, const std::string& help) {
    command_.add_flag(name, value, help);
  }

  template <typename Number>
  static Number read_number(const std::string& typed, Number least, Number most) {
    Number value{};
    const char* const end = typed.data() + typed.size();
    const auto result = std::from_chars(typed.data(), end, value);
    if (result.ec != std::errc() || result.ptr != end || !(value >= least && value <= most)) {
      fail("\"{}\" will not do. Give a {} from {} to {}.", typed,
           std::is_integral_v<Number> ? "whole number" : "number", least, most);
    }
    return value;
  }

 private:
  CLI::App& command_;
};

}  // namespace lockstep
