#pragma once

#include "base/stopwatch.h"
#include "server/generation.h"
#include "server/http/exchange.h"
#include "server/protocol.h"

namespace lockstep {

// Carries a generation to its client, and is never silent for `keep_alive_interval` seconds: a
// stream gets events, and a whole reply the line breaks that JSON allows before a value.
class Relay {
 public:
  Relay(Generation& generation, const Job& job, HttpExchange& exchange, double keep_alive_interval);

  // Does what can be done now. Returns how many seconds may pass until the next call, or nothing
  // once the client has it all. Throws if the generation fails, the client leaves or the server
  // stops; a stream is told so first.
  std::optional<double> advance();

 private:
  std::optional<double> pass_outputs();
  void deliver(Output output);
  void keep_alive();
  void send_events();
  // Whether it was the last.
  bool send_next_part();

  Generation& generation_;
  ReplyWriter& writer_;
  HttpExchange& exchange_;
  const bool stream_;
  const double keep_alive_interval_;

  Events events_;
  Stopwatch silence_;
  bool probed_ = false;
  std::vector<Output> choices_;  // of a whole reply
  size_t next_choice_ = 0;
  bool written_ = false;
};

// A whole stream that holds only an error.
void stream_error(const ApiError& error, ReplyWriter& writer, HttpExchange& exchange);

}  // namespace lockstep
