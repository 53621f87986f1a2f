#pragma once

#include <atomic>
#include <optional>

#include "server/http/access.h"
#include "server/http/exchange.h"
#include "server/http/request_body.h"
#include "server/metrics.h"
#include "server/near_misses.h"
#include "server/openai/response_store.h"
#include "server/protocol.h"
#include "server/server.h"

namespace lockstep {

// The routes. Many threads call answer() at once.
class Service {
 public:
  Service(const ServerOptions& options, bool on_loopback);

  // Until then, the routes that need the model give 503.
  void start(Engine& engine);
  // Reads one request, responds, and logs it.
  void answer(HttpExchange& exchange);

 private:
  struct Call {
    HttpExchange& exchange;
    RequestHead head{};
    Record record{};
  };
  struct Route;

  static const Route& find_route(Call& call);
  void dispatch(Call& call);
  const ServedModel& model() const;

  void show_page(Call& call);
  void show_health(Call& call);
  void show_metrics(Call& call);
  void show_response(Call& call);
  void delete_response(Call& call);
  template <JsonText (*describe)(const ServedModel&)>
  void show(Call& call);
  template <JsonText (*reply_to)(const JsonField&, const ServedModel&)>
  void query(Call& call);
  template <Job (*read_job)(const JsonField&, const ServedModel&)>
  void generate(Call& call);
  void run(Job (*read_job)(const JsonField&, const ServedModel&), Call& call);
  void log_near_miss(std::span<const int32_t> prompt, const std::string& salt);

  const ServerOptions& options_;
  const AccessPolicy access_;
  BodyParser bodies_;
  Metrics metrics_;
  ResponseStore responses_;
  RecentPrompts recent_prompts_;
  std::vector<int32_t> turn_marks_;
  std::optional<ServedModel> model_;
  std::atomic<bool> ready_ = false;
};

}  // namespace lockstep
