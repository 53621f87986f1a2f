#pragma once

#include <array>

#include "checkpoint/config.h"
#include "formats/formats.h"

namespace lockstep {

// The frequencies of one kind of layer: window-only layers use the plain base, and compressed ones
// their own base with YaRN.
class Rotary {
 public:
  Rotary(const Config& config, bool compressed);

  Rotation at(int position) const;

 private:
  std::array<double, kRotaryDims / 2> frequencies_{};
};

}  // namespace lockstep
