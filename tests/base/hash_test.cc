#include "base/hash.h"

#include <gtest/gtest.h>

namespace lockstep::testing {
namespace {

std::span<const std::byte> text_bytes(std::string_view text) {
  return std::as_bytes(std::span(text));
}

TEST(Hash, Sha256MatchesThePublishedVectors) {
  EXPECT_EQ(to_hex(sha256({})), "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  EXPECT_EQ(to_hex(sha256({text_bytes("abc")})),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(to_hex(sha256({text_bytes(std::string(1'000'000, 'a'))})),
            "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
}

TEST(Hash, Sha256JoinsItsParts) {
  EXPECT_EQ(sha256({text_bytes("a"), {}, text_bytes("bc")}), sha256({text_bytes("abc")}));
}

TEST(Hash, ChecksumIsXxh3) {
  EXPECT_EQ(checksum({}), 0x2D06800538D394C2U);
  EXPECT_EQ(checksum({}, 0x9E3779B185EBCA8DU), 0xA8A6B918B2F0364AU);
  EXPECT_EQ(checksum(text_bytes("abc")), 0x78AF5F94892F3950U);
}

}  // namespace
}  // namespace lockstep::testing
