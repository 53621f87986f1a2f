#include "server/http/access.h"

#include <gtest/gtest.h>

#include "server/api_error.h"

namespace lockstep {
namespace {

// "ok", or the code of the refusal.
std::string verdict(const AccessPolicy& policy, decltype(RequestHead::headers) headers) {
  const RequestHead request{.headers = std::move(headers)};
  try {
    policy.check_site(request);
    policy.check_key(request);
    return "ok";
  } catch (const ApiError& error) {
    return error.code;
  }
}

TEST(Access, OnLoopbackKnowsAddressesAndLocalNamesOnly) {
  const AccessPolicy policy({}, true);
  for (const char* host : {"127.0.0.1:8000", "[::1]:8000", "LocalHost", "app.localhost:1"}) {
    EXPECT_EQ(verdict(policy, {{"host", host}}), "ok") << host;
  }
  for (const char* host : {"site.example", "localhost.example", "127.0.0.1.example:8000"}) {
    EXPECT_EQ(verdict(policy, {{"host", host}}), "host_not_allowed") << host;
  }
}

TEST(Access, OnANetworkChecksTheNameOnlyForPages) {
  const AccessPolicy policy({}, false);
  EXPECT_EQ(verdict(policy, {{"host", "box.example"}}), "ok");
  EXPECT_EQ(verdict(policy, {{"host", "box.example"}, {"origin", "http://box.example"}}),
            "host_not_allowed");
}

TEST(Access, AnotherPortOrAnOpaqueOriginIsForeign) {
  const AccessPolicy policy({}, true);
  EXPECT_EQ(verdict(policy, {{"host", "localhost:1"}, {"origin", "http://localhost:1"}}), "ok");
  for (const char* origin : {"http://localhost:2", "http://localhost", "null"}) {
    EXPECT_EQ(verdict(policy, {{"host", "localhost:1"}, {"origin", origin}}), "origin_not_allowed");
  }
  EXPECT_EQ(verdict(policy, {{"origin", "null"}}), "origin_not_allowed");
}

TEST(Access, AnAllowedOriginAlsoNamesAHost) {
  const AccessPolicy policy({.allowed_origins = {"https://App.example/"}}, true);
  EXPECT_EQ(verdict(policy, {{"host", "localhost"}, {"origin", "https://app.example"}}), "ok");
  EXPECT_EQ(verdict(policy, {{"host", "app.example:8000"}}), "ok");
  EXPECT_FALSE(policy.allows_origin("http://app.example"));
  EXPECT_FALSE(policy.allows_origin("https://app.example.other.example"));
  EXPECT_THROW(AccessPolicy({.allowed_origins = {"app.example"}}, true), Error);
}

TEST(Access, EitherHeaderCarriesTheKey) {
  const AccessPolicy policy({.api_key = "Key"}, true);
  EXPECT_EQ(verdict(policy, {{"authorization", "bearer  Key"}, {"host", "site.example"}}), "ok");
  EXPECT_EQ(verdict(policy, {{"authorization", "Bearer other"}, {"x-api-key", "Key"}}), "ok");
  for (const char* offer : {"", "Key", "Bearer ", "Bearer key", "Bearer Ke", "Bearer Keys"}) {
    EXPECT_EQ(verdict(policy, {{"authorization", offer}}), "invalid_api_key") << offer;
  }
}

}  // namespace
}  // namespace lockstep
