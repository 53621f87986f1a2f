#include "fuzz/json_mutator.h"

#include <array>
#include <cstdint>
#include <random>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

namespace lockstep::fuzz {
namespace {

using Piece = JsonMutator::Piece;

// clang-format off
constexpr auto kOddValues = std::to_array<std::string_view>({
    "null", "true", "false", "[]", "{}", "[[]]", "[null]", R"({"":{}})",
    "0", "1", "2", "3", "-1", "-0.0", "0.5", "1.0", "32", "64", "128", "255", "4096", "65536",
    "2147483647", "2147483648", "-2147483649", "4294967296", "9223372036854775807",
    "9223372036854775808", "18446744073709551616", "1e-30", "1e-320", "1e39", "1e308",
    R"("")", R"(" ")", R"("\u0000")", R"("\"\\\n")", R"("\ud800")", R"("é中😀")", R"("<think>")"});
// clang-format on

// It reads up to the first NUL, and passes over what is not JSON.
std::vector<Piece> pieces_of(std::string_view text) {
  struct Open {
    size_t begin;
    size_t value;
  };
  std::vector<Open> open;
  std::vector<Piece> pieces;
  bool in_string = false;
  for (size_t at = 0; at < text.size() && text[at] != '\0'; ++at) {
    const char c = text[at];
    if (in_string || c == '"') {
      if (c == '"') in_string = !in_string;
      if (c == '\\') ++at;
    } else if (c == '{' || c == '[') {
      open.push_back({at + 1, at + 1});
    } else if (c == ':' && !open.empty()) {
      open.back().value = at + 1;
    } else if ((c == ',' || c == '}' || c == ']') && !open.empty()) {
      const auto [begin, value] = open.back();
      if (at > value) {
        pieces.push_back({text.substr(begin, value - begin), text.substr(value, at - value)});
      }
      open.back() = {at + 1, at + 1};
      if (c != ',') open.pop_back();
    }
  }
  return pieces;
}

std::string_view name_of(const Piece& piece) {
  return piece.key.substr(std::min(piece.key.find('"'), piece.key.size()));
}

// libFuzzer's own mutation, inside the quotes if there are any.
std::string mutate_bytes(std::string_view value) {
  const size_t begin = value.ends_with('"') ? value.find('"') + 1 : 0;
  const size_t end = begin > 0 && begin < value.size() ? value.size() - 1 : value.size();
  std::string inner(value.substr(begin, end - begin));
  const size_t size = inner.size();
  inner.resize(size + 32);
  inner.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(inner.data()), size, inner.size()));
  return std::string(value.substr(0, begin)).append(inner).append(value.substr(end));
}

}  // namespace

JsonMutator::JsonMutator(const std::vector<std::string>& seeds) {
  for (const std::string& seed : seeds) {
    for (const Piece& piece : pieces_of(seed)) donors_.push_back(piece);
  }
}

std::string JsonMutator::mutate(std::string_view input, unsigned seed) const {
  const std::vector<Piece> pieces = pieces_of(input);
  if (pieces.empty()) return {};
  std::minstd_rand random(seed);
  const auto pick = [&](const auto& list) { return list[random() % list.size()]; };
  const auto pick_donor = [&](auto suits) {
    const std::vector<Piece>& list = random() % 4 == 0 ? pieces : donors_;
    Piece donor = pick(list);
    for (int tries = 0; tries < 200 && !suits(donor); ++tries) donor = pick(list);
    return donor;
  };

  const Piece piece = pick(pieces);
  const size_t begin = piece.key.data() - input.data();
  const size_t value = begin + piece.key.size();
  const size_t end = value + piece.value.size();
  std::string text(input);
  switch (random() % 8) {
    case 0:
      return text.replace(value, end - value, pick(kOddValues));
    case 1:
      return text.replace(value, end - value, mutate_bytes(piece.value));
    case 2:
      return text.replace(value, end - value, pick(donors_).value);
    case 3:
    case 4: {
      const auto same_name = [&](const Piece& other) { return name_of(other) == name_of(piece); };
      return text.replace(value, end - value, pick_donor(same_name).value);
    }
    case 5: {
      const size_t from = text[begin - 1] == ',' ? begin - 1 : begin;
      return text.erase(from, end - from + (from == begin && text[end] == ',' ? 1 : 0));
    }
    default: {
      const Piece donor =
          pick_donor([&](const Piece& other) { return other.key.empty() == piece.key.empty(); });
      return text.insert(end, std::string(",").append(donor.key).append(donor.value));
    }
  }
}

}  // namespace lockstep::fuzz
