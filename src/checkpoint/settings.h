#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace lockstep {

// For settings that are not a config.json's: what messages call each key, and the fix they give.
struct KeyNames {
  std::map<std::string, std::string, std::less<>> names;  // a key that is not here keeps its own
  std::string_view fix;
};

// Typed, range-checked access to one object of a config.json. Every failure names the file and the
// key. A null counts as absent, and a key is required unless it has a fallback within its range.
class Settings {
 public:
  // `object` and `names` must outlive this and its sections.
  Settings(const Json& object, std::string_view source, std::string prefix = "",
           const KeyNames* names = nullptr);

  bool has(std::string_view key) const;
  bool is_list(std::string_view key) const;
  Settings section(std::string_view key) const;

  int integer(std::string_view key, int low, int high, std::optional<int> fallback = {}) const;
  double number(std::string_view key, double low, double high,
                std::optional<double> fallback = {}) const;
  std::string text(std::string_view key) const;
  std::vector<int> integers(std::string_view key, int low, int high) const;
  // The same, without repeats.
  std::vector<int> ascending(std::string_view key, int low, int high) const;
  std::vector<std::string> texts(std::string_view key) const;

  // Refuses the key if it is present with another value than `supported`, which is JSON text.
  void allow_only(std::string_view key, std::string_view supported) const;
  void allow_only_keys(std::initializer_list<std::string_view> known) const;

  // For a value that is wrong in itself. `rule` completes "it must be".
  [[noreturn]] void invalid(std::string_view key, std::string_view rule) const;
  // For a sound value that the engine does not implement. `supported` completes "Lockstep runs".
  [[noreturn]] void unsupported(std::string_view key, std::string_view supported) const;

 private:
  const Json& value(std::string_view key) const;
  std::string name_of(std::string_view key) const;
  std::string_view fix() const;

  const Json* object_;
  std::string source_;
  std::string prefix_;  // the keys that lead here, as in "rope_scaling."
  const KeyNames* names_;
};

}  // namespace lockstep
