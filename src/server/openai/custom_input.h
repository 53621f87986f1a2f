#pragma once

#include <string>

#include "lockstep/conversation.h"

namespace lockstep {

// The free text of a call to a custom tool, which the model writes as the parameter kCustomInput.
// Arguments of any other shape are the text themselves.
std::string custom_input(const std::string& arguments);

// The same for one call that comes in parts.
class CustomInputReader {
 public:
  // The text that `part` adds.
  std::string push(const CallPart& part);

 private:
  std::string arguments_;
  size_t taken_ = 0;  // of arguments_; 0 until the text has begun
};

}  // namespace lockstep
