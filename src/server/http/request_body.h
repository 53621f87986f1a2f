#pragma once

#include <functional>
#include <string_view>

#include "server/allowance.h"
#include "text/json_field.h"

namespace lockstep {

// Parses a body, which must be a JSON object, and lends it to `use`. Meanwhile it claims the memory
// of the parsed value, which is many times that of the text; and if `use` tokenizes the body's
// strings, also what that takes. Throws Error and NoRoom.
void with_json(std::string_view body, bool tokenizes, Account& account,
               const std::function<void(const JsonField&)>& use);

}  // namespace lockstep
