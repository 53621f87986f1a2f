#pragma once

#include <string>

#include "base/json.h"
#include "checkpoint/checkpoint.h"

namespace lockstep {

// A model's shapes, as indented lines for people.
std::string describe_shapes(const Checkpoint& checkpoint);
// The same for programs, under the keys of config.json.
OrderedJson shapes_json(const Checkpoint& checkpoint);

}  // namespace lockstep
