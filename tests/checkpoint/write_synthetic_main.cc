// Writes a synthetic checkpoint for any config.json, for tests that need more than the presets.

#include <cstdio>
#include <exception>
#include <string>
#include <vector>

#include "diagnostics/synth/synth.h"

int main(int argc, char** argv) {
  const std::vector<std::string> args(argv + 1, argv + argc);
  const bool fp8 = args.size() == 4 && args[3] == "fp8";
  if (args.size() != 3 && !fp8) {
    std::fputs("usage: write_synthetic CONFIG_JSON FOLDER SEED [fp8]\n", stderr);
    return 2;
  }
  try {
    lockstep::write_synthetic(lockstep::read_config(args[0]), args[1],
                              {.seed = std::stoull(args[2]), .fp8_experts = fp8});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "write_synthetic: %s\n", error.what());
    return 1;
  }
  return 0;
}
