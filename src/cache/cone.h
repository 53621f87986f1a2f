#pragma once

#include <algorithm>

namespace lockstep {

// Which positions a prefill must take through each layer, in a model whose upper layers leave
// nothing behind but window rows. A layer's rows need the window before them, so the layer below
// must start that much earlier, and so on down. Every row that is computed has the operands that it
// has in a full pass, so no bit changes.
struct Cone {
  // What a sequence wants of a prefill.
  struct Aim {
    int first_whole = 0;  // the positions from here on pass through every layer
    int stored = 0;       // those before have their entries already, which must not be written
  };

  int layers = 0;        // 0 if every position must pass through every layer
  int reach = 0;         // how far before a row its window starts
  int last_source = -1;  // the highest layer that makes entries from its input

  explicit operator bool() const { return layers > 0; }

  // The first position whose input `layer` needs, and so the first that the layer below must run.
  // Layer `layers` is the head.
  int first_input(int layer, Aim aim) const {
    if (layers == 0) return 0;
    int first = aim.first_whole - reach * (layers - layer);
    if (layer <= last_source) first = std::min(first, aim.stored - reach * (last_source - layer));
    return std::max(0, first);
  }
};

}  // namespace lockstep
