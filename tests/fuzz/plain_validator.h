#pragma once

#include <string_view>

namespace lockstep::fuzz {

// Whether `value` is no JSON, or breaks `schema`, which has only keywords that are enforced. It
// follows the JSON Schema specification directly and shares no code with the constraint. A schema
// that it cannot follow in reasonable time counts as kept.
bool breaks_schema(std::string_view value, std::string_view schema);

}  // namespace lockstep::fuzz
