#pragma once

#include "server/generation.h"
#include "server/http/exchange.h"
#include "server/protocol.h"

namespace lockstep {

// These carry a generation to its client, and are never silent for `keep_alive_interval` seconds.
// They throw ApiError if it fails, the client leaves or the server stops.

// Tells the client of the error too.
void relay_stream(Generation& generation, ReplyWriter& writer, HttpExchange& exchange,
                  double keep_alive_interval);
// While the reply takes long, it sends the line breaks that JSON allows before a value.
void relay_whole(Generation& generation, ReplyWriter& writer, HttpExchange& exchange,
                 double keep_alive_interval);

// A whole stream that holds only an error.
void stream_error(const ApiError& error, ReplyWriter& writer, HttpExchange& exchange);

}  // namespace lockstep
