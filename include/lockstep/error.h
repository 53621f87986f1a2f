#pragma once

#include <stdexcept>

namespace lockstep {

// Every failure that a user can mend. The message names the cause and the mend.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace lockstep
