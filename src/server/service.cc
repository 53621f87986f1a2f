#include "server/service.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "server/anthropic/messages.h"
#include "server/http/ascii.h"
#include "server/openai/chat_completions.h"
#include "server/openai/completions.h"
#include "server/openai/responses.h"
#include "server/page.h"
#include "server/queries.h"
#include "server/relay.h"
#include "text/control_tokens.h"
#include "text/utf8.h"

namespace lockstep {
namespace {

// The page is one file, and talks only to this server.
constexpr std::string_view kPagePolicy =
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

void respond_with_error(const ApiError& error, const RequestHead& head, HttpExchange& exchange) {
  const bool anthropic =
      head.path.starts_with("/v1/messages") || !head.header("anthropic-version").empty();
  if (error.status == 401) exchange.add_header("WWW-Authenticate", "Bearer");
  if (error.status == 503) exchange.add_header("Retry-After", "2");
  exchange.respond(error.status, kJsonType,
                   (anthropic ? anthropic_error(error) : openai_error(error)).text());
}

// Without Access-Control-Allow-Origin, a browser takes this as a refusal.
void answer_preflight(const RequestHead& head, HttpExchange& exchange) {
  exchange.add_header("Access-Control-Allow-Methods", "GET, POST, DELETE");
  exchange.add_header("Access-Control-Allow-Headers",
                      head.header("access-control-request-headers"));
  exchange.add_header("Access-Control-Max-Age", "600");
  exchange.respond(200, "text/plain", "");
}

// Codex shortens its history only if a stream reports the overflow. Others expect the status.
bool wants_error_in_stream(const ApiError& error, const RequestHead& head) {
  return error.code == kContextLengthCode &&
         lower_case(head.header("user-agent")).starts_with("codex");
}

// The server's defaults change replies too.
std::string system_fingerprint(const Engine& engine, const RequestDefaults& defaults) {
  const ChatSettings& chat = defaults.chat;
  const std::string sources =
      fmt::format("{} {} {} {} {} {} {}", engine.fingerprint(), chat.template_kwargs,
                  chat.sort_tool_keys, chat.trim_tools, chat.skip_builtin_tools,
                  defaults.generation_config, defaults.thinking_token_budget.value_or(-1));
  return fmt::format("fp_{:016x}", checksum(std::as_bytes(std::span(sources))));
}

constexpr std::string_view kResponsesFolder = "/v1/responses/";

ApiError no_such_response(std::string_view id) {
  return {404, "not_found", fmt::format("the response {} {}", excerpt(id), kNotStored)};
}

}  // namespace

struct Service::Route {
  std::string_view method;
  std::string_view path;  // A final slash matches all below it.
  void (Service::*handle)(Call&);
  bool needs_key = true;
};

Service::Service(const ServerOptions& options, bool on_loopback)
    : options_(options), access_(options, on_loopback), responses_(options.response_store_size) {}

void Service::start(Engine& engine) {
  RequestDefaults defaults = options_.defaults;
  defaults.chat.format = engine.info().chat_format;
  model_.emplace(ServedModel{options_.served_model_name, engine, defaults,
                             system_fingerprint(engine, defaults), &responses_});
  for (const std::string_view name : {kUserToken, kAssistantToken}) {
    const std::vector<int32_t> tokens = engine.tokenize(name);
    if (tokens.size() == 1) turn_marks_.push_back(tokens.front());
  }
  ready_ = true;
}

void Service::answer(HttpExchange& exchange) {
  const Stopwatch stopwatch;
  Call call{exchange};
  Record& record = call.record;
  try {
    call.head = exchange.read_head();
    record.method = call.head.method;
    record.path = call.head.path;
    dispatch(call);
  } catch (const std::exception& exception) {
    const ApiError error = to_api_error(exception);
    record.status = error.status;
    record.error_code = error.code;
    if (error.status == 500) log_warning("a request failed: {}", JsonText(error.what()).text());
    if (!exchange.begun()) respond_with_error(error, call.head, exchange);
  }
  record.seconds = stopwatch.seconds();
  metrics_.count(record);
  // Monitors would drown the rest.
  const bool is_probe =
      record.route == "/health" || (record.route == "/metrics" && record.status == 200);
  if (!is_probe) log_info("{}", log_line(record));
}

const Service::Route& Service::find_route(Call& call) {
  static constexpr Route kRoutes[] = {
      {"GET", "/", &Service::show_page, false},
      {"GET", "/health", &Service::show_health, false},
      {"GET", "/metrics", &Service::show_metrics},
      {"GET", "/v1/models", &Service::show<list_models>},
      {"GET", "/v1/models/", &Service::show<describe_model>},
      {"GET", "/tokenizer_info", &Service::show<describe_tokenizer>},
      {"POST", "/tokenize", &Service::query<answer_tokenize>},
      {"POST", "/detokenize", &Service::query<answer_detokenize>},
      {"POST", "/v1/messages/count_tokens", &Service::query<answer_count_tokens>},
      {"POST", "/v1/responses/input_tokens", &Service::query<answer_input_tokens>},
      {"POST", "/v1/completions", &Service::generate<completions_job>},
      {"POST", "/v1/chat/completions", &Service::generate<chat_completions_job>},
      {"POST", "/v1/responses", &Service::generate<responses_job>},
      {"POST", "/v1/responses/compact", &Service::generate<compaction_job>},
      {"POST", "/v1/messages", &Service::generate<messages_job>},
      {"GET", kResponsesFolder, &Service::show_response},
      {"DELETE", kResponsesFolder, &Service::delete_response},
  };
  const RequestHead& head = call.head;
  std::string methods;
  for (const Route& route : kRoutes) {
    const bool is_folder = route.path != "/" && route.path.ends_with('/');
    if (is_folder ? !head.path.starts_with(route.path) : head.path != route.path) continue;
    if (!methods.empty() && call.record.route != route.path) break;
    call.record.route = route.path;
    if (route.method == (head.method == "HEAD" ? "GET" : head.method)) return route;
    methods.append(methods.empty() ? "" : ", ").append(route.method);
  }
  if (!methods.empty()) {
    call.exchange.add_header("Allow", methods);
    throw ApiError(405, "method_not_allowed",
                   fmt::format("{} takes {}", call.record.route, methods));
  }
  throw ApiError(404, "not_found",
                 fmt::format("there is no route {}; OpenAI's clients need a base URL that ends in "
                             "/v1, and Anthropic's one that does not",
                             excerpt(head.path)));
}

void Service::dispatch(Call& call) {
  const std::string_view origin = call.head.header("origin");
  if (!origin.empty() && access_.allows_origin(origin)) {
    call.exchange.add_header("Access-Control-Allow-Origin", origin);
  }
  call.exchange.add_header("Cache-Control", "no-store");
  call.exchange.add_header("X-Content-Type-Options", "nosniff");
  access_.check_site(call.head);
  if (call.head.method == "OPTIONS") return answer_preflight(call.head, call.exchange);

  const Route& route = find_route(call);
  if (route.needs_key) access_.check_key(call.head);
  if (call.exchange.surplus() && route.path != "/health") {
    throw ApiError(503, "too_many_connections",
                   fmt::format("all {} connections are in use; try again, or raise "
                               "--max-connections",
                               options_.max_connections));
  }
  (this->*route.handle)(call);
}

const ServedModel& Service::model() const {
  if (!ready_ || !model_) {
    throw ApiError(503, "model_loading", "the model is loading; wait until /health gives 200");
  }
  if (const std::string fault = model_->engine.fault(); !fault.empty()) {
    throw ApiError(503, "engine_stopped", fault);
  }
  return *model_;
}

void Service::show_page(Call& call) {
  call.exchange.add_header("Content-Security-Policy", kPagePolicy);
  call.exchange.respond(200, "text/html; charset=utf-8", chat_page());
}

void Service::show_health(Call& call) {
  model();
  call.exchange.respond(200, kJsonType, R"({"status":"ok"})");
}

void Service::show_metrics(Call& call) {
  call.exchange.respond(200, "text/plain; version=0.0.4; charset=utf-8",
                        metrics_.text(model().engine.statistics(), options_.metrics_prefix));
}

void Service::show_response(Call& call) {
  const std::string id = call.head.path.substr(kResponsesFolder.size());
  if (id.find('/') != std::string::npos) {
    throw ApiError(404, "not_found", "a stored response has no routes below it; get it whole");
  }
  const auto stored = responses_.find_response(id);
  if (!stored) throw no_such_response(id);
  call.exchange.respond(200, kJsonType, stored->json);
}

void Service::delete_response(Call& call) {
  const std::string id = call.head.path.substr(kResponsesFolder.size());
  if (!responses_.erase_response(id)) throw no_such_response(id);
  call.exchange.respond(
      200, kJsonType, json_object({{"id", id}, {"object", "response"}, {"deleted", true}}).text());
}

void Service::log_near_miss(std::span<const int32_t> prompt, const std::string& salt) {
  if (const std::optional<NearMiss> miss = recent_prompts_.add(prompt, salt)) {
    log_info("{}", describe_near_miss(*miss, prompt, turn_marks_));
  }
}

template <JsonText (*describe)(const ServedModel&)>
void Service::show(Call& call) {
  call.exchange.respond(200, kJsonType, describe(model()).text());
}

template <JsonText (*reply_to)(const JsonField&, const ServedModel&)>
void Service::query(Call& call) {
  const ServedModel& served = model();
  JsonText reply;
  bodies_.with_body(call.exchange, [&](const JsonField& body) { reply = reply_to(body, served); });
  call.exchange.respond(200, kJsonType, reply.text());
}

template <Job (*read_job)(const JsonField&, const ServedModel&)>
void Service::generate(Call& call) {
  run(read_job, call);
}

void Service::run(Job (*read_job)(const JsonField&, const ServedModel&), Call& call) {
  const ServedModel& served = model();
  Job job;
  std::optional<Generation> generation;
  const auto record_outcome = [&] {
    if (!generation) return;
    generation->cancel();
    call.record.usage = generation->total();
    call.record.finish = generation->finish();
  };
  try {
    bodies_.with_body(call.exchange, [&](const JsonField& body) {
      body["model"].string_or("");  // Any name means the one model.
      job = read_job(body, served);
      const std::string salt = job.requests.front().cache_salt;
      // This tokenizes, which takes more memory than the body does.
      generation.emplace(served.engine, job);
      job.writer->note_prompt(generation->first_prompt());
      log_near_miss(generation->first_prompt(), salt);
    });
    const auto relay = job.stream ? relay_stream : relay_whole;
    relay(*generation, *job.writer, call.exchange, options_.keep_alive_interval);
  } catch (const std::exception& exception) {
    const ApiError error = to_api_error(exception);
    if (job.stream && wants_error_in_stream(error, call.head)) {
      stream_error(error, *job.writer, call.exchange);
    }
    record_outcome();
    throw;
  }
  record_outcome();
}

}  // namespace lockstep
