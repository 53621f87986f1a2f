#include "server/relay.h"

#include <algorithm>
#include <functional>

#include "base/stopwatch.h"

namespace lockstep {
namespace {

constexpr std::string_view kEventsType = "text/event-stream; charset=utf-8";
// How often to look whether the client is still there, in seconds.
constexpr double kWatchInterval = 0.05;

// Passes each output to `deliver`, which says whether the client heard anything.
void pump(Generation& generation, const HttpExchange& exchange, double keep_alive_interval,
          const std::function<bool(const Output&)>& deliver,
          const std::function<void()>& keep_alive) {
  const auto wait = std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::duration<double>(std::min(keep_alive_interval, kWatchInterval)));
  Stopwatch silence;
  bool probed = false;
  while (!generation.done()) {
    const Peer peer = exchange.peer();
    if (peer == Peer::kGone) throw ApiError(kClientLeft, "client_left", "the client left");
    if (exchange.out_of_time()) throw stopping_error();
    const bool probe = peer == Peer::kFinishedSending && !std::exchange(probed, true);
    if (probe || silence.seconds() >= keep_alive_interval) {
      keep_alive();
      silence = Stopwatch();
    }

    const std::optional<Output> output = generation.next(wait);
    if (!output) continue;
    if (output->finish == Finish::kError) throw ApiError(500, "server_error", output->detail);
    if (output->finish == Finish::kCancelled) throw stopping_error();
    if (deliver(*output)) silence = Stopwatch();
  }
}

void join(const Output& next, Output& choice) {
  choice.choice = next.choice;
  choice.tokens.insert(choice.tokens.end(), next.tokens.begin(), next.tokens.end());
  choice.reply += next.reply;
  if (!next.prompt_tokens.empty()) choice.prompt_tokens = next.prompt_tokens;
  choice.usage = next.usage;
  choice.finish = next.finish;
  choice.detail = next.detail;
}

// Whether there were any.
bool send_events(Events& events, HttpExchange& exchange) {
  const std::string text = events.take();
  exchange.write(text);
  return !text.empty();
}

void begin_stream(const Usage& total, ReplyWriter& writer, HttpExchange& exchange) {
  Events events;
  exchange.begin(kEventsType);
  writer.begin(total, events);
  send_events(events, exchange);
}

void fail_stream(const ApiError& error, ReplyWriter& writer, HttpExchange& exchange) {
  Events events;
  writer.fail(error, events);
  send_events(events, exchange);
  exchange.end();
}

}  // namespace

void relay_stream(Generation& generation, ReplyWriter& writer, HttpExchange& exchange,
                  double keep_alive_interval) {
  Events events;
  const auto deliver = [&](const Output& output) {
    writer.add(output, generation.total(), events);
    return send_events(events, exchange);
  };
  const auto keep_alive = [&] {
    writer.keep_alive(events);
    send_events(events, exchange);
  };

  begin_stream(generation.total(), writer, exchange);
  try {
    pump(generation, exchange, keep_alive_interval, deliver, keep_alive);
  } catch (const std::exception& error) {
    fail_stream(to_api_error(error), writer, exchange);
    throw;
  }
  writer.end(generation.total(), events);
  send_events(events, exchange);
  exchange.end();
}

void relay_whole(Generation& generation, ReplyWriter& writer, HttpExchange& exchange,
                 double keep_alive_interval) {
  std::vector<Output> choices(generation.choices());
  const auto deliver = [&](const Output& output) {
    join(output, choices[output.choice]);
    return false;
  };
  const auto keep_alive = [&] {
    if (!exchange.begun()) exchange.begin(kJsonType);
    exchange.write("\n");
  };

  pump(generation, exchange, keep_alive_interval, deliver, keep_alive);
  const JsonText body = writer.whole(choices, generation.total());
  if (!exchange.begun()) return exchange.respond(200, kJsonType, body.text());
  exchange.write(body.text());
  exchange.end();
}

void stream_error(const ApiError& error, ReplyWriter& writer, HttpExchange& exchange) {
  begin_stream({}, writer, exchange);
  fail_stream(error, writer, exchange);
}

}  // namespace lockstep
