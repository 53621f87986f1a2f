#include "server/service.h"

#include <gtest/gtest.h>

namespace lockstep {
namespace {

// Sends a head, and keeps the response.
struct HeadOnlyExchange final : HttpExchange {
  explicit HeadOnlyExchange(RequestHead request) : head(std::move(request)) {}

  RequestHead read_head() override { return head; }
  std::string read_body() override { throw std::logic_error("the body was read"); }
  void add_header(std::string_view /*name*/, std::string_view /*value*/) override {}
  void respond(int code, std::string_view /*content_type*/, std::string_view text) override {
    status = code;
    body = text;
  }
  void begin(std::string_view /*content_type*/) override { status = 200; }
  void write(std::string_view part) override { body += part; }
  void end() override {}
  bool begun() const override { return status != 0; }
  Peer peer() const override { return Peer::kOpen; }
  bool surplus() const override { return false; }
  bool out_of_time() const override { return false; }

  RequestHead head;
  int status = 0;
  std::string body;
};

TEST(Service, WhileTheModelLoadsOnlyThePageIsServed) {
  const ServerOptions options;
  Service service(options, true);
  for (const RequestHead& head : std::vector<RequestHead>{
           {"GET", "/health"}, {"GET", "/v1/models"}, {"POST", "/v1/chat/completions"}}) {
    HeadOnlyExchange exchange(head);
    service.answer(exchange);
    EXPECT_EQ(exchange.status, 503) << head.path;
    EXPECT_NE(exchange.body.find("model_loading"), std::string::npos);
  }
  HeadOnlyExchange page({"GET", "/"});
  service.answer(page);
  EXPECT_EQ(page.status, 200);
}

}  // namespace
}  // namespace lockstep
