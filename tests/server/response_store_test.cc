#include "server/openai/response_store.h"

#include <gtest/gtest.h>

namespace lockstep {
namespace {

TEST(ResponseStore, WhatWasUsedLongestAgoMakesRoom) {
  ResponseStore store(35000);
  for (const char* id : {"a", "b", "c"}) store.put(id, {std::string(10000, 'x')});
  EXPECT_TRUE(store.find_item("a"));
  store.put("d", {std::string(10000, 'x')});
  store.put("too large", {std::string(35000, 'x')});
  for (const char* id : {"a", "c", "d"}) EXPECT_TRUE(store.find_item(id)) << id;
  for (const char* id : {"b", "too large"}) EXPECT_FALSE(store.find_item(id)) << id;
}

TEST(ResponseStore, AResponseIsNoItemAndTakesItsItemsAlong) {
  ResponseStore store(35000);
  store.put("item", {"{}"});
  store.put("response", {"{}", "[]", {"item"}});
  EXPECT_FALSE(store.find_item("response"));
  EXPECT_FALSE(store.erase_response("item"));
  EXPECT_TRUE(store.erase_response("response"));
  EXPECT_FALSE(store.find_item("item"));
}

}  // namespace
}  // namespace lockstep
