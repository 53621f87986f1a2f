#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace lockstep {

using PythonConstants = std::map<std::string, std::string, std::less<>>;

// Reads the top-level assignments of string literals in a Python file, without running it.
// An entry of a dictionary of such strings is named `DICTIONARY.key`. Anything that needs
// evaluating, such as an f-string or another name, is left out.
PythonConstants read_python_constants(std::string_view source);

// The same for a Jinja template, whose literals are Python's: each name's first `set` that joins
// nothing but literals and earlier such names.
PythonConstants read_jinja_constants(std::string_view source);

}  // namespace lockstep
