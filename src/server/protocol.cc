#include "server/protocol.h"

#include <ctime>
#include <random>

namespace lockstep {

std::string new_id(std::string_view prefix) {
  constexpr std::string_view kAlphabet =
      "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  constexpr int kLength = 24;
  std::random_device device;
  std::string id(prefix);
  for (int i = 0; i < kLength; ++i) id += kAlphabet[device() % kAlphabet.size()];
  return id;
}

int64_t unix_time() { return std::time(nullptr); }

}  // namespace lockstep
