#pragma once

// How much memory the parts of a request take, in bytes and on the high side.

#include <cstdint>
#include <span>

#include "server/protocol.h"

namespace lockstep {

struct JsonShape {
  size_t bytes = 0;
  size_t values = 0;
  size_t nodes = 0;  // strings, arrays and objects
  size_t string_bytes = 0;
  size_t longest_string = 0;
};

// The parsed value, and the job that is made of it.
uint64_t parsing_bytes(const JsonShape& shape);
// What is left of that once the parsed value is gone, with a copy of the messages.
uint64_t job_bytes(const Job& job);
// Of texts that are tokenized one after the other.
uint64_t tokenizing_bytes(uint64_t total, uint64_t longest);
// The size of all its texts.
uint64_t text_size(const Conversation& conversation);

// The size of the stored responses and items that a request names.
uint64_t stored_size(const JsonField& request, ResponseStore& store);
// Putting together a JSON text of this size.
uint64_t json_bytes(uint64_t size);

// Tokens with `top` alternatives each, as the engine gives them.
uint64_t token_bytes(uint64_t count, int top);
// What an output holds beside itself and its prompt's scores.
uint64_t output_bytes(const Output& output);

// The memory in which the JSON of a reply is put together.
class JsonCost {
 public:
  JsonCost(const Engine& engine, const ReplyWriter& writer)
      : engine_(engine), score_size_(writer.habits().score_size) {}

  // Before the tokens are known. `top` is empty if they have no scores.
  uint64_t expected(uint64_t count, std::optional<int> top) const;
  uint64_t of(std::span<const Token> tokens, bool scored) const;

 private:
  uint64_t of_text(uint64_t length) const;
  uint64_t of_score(uint64_t length) const;

  const Engine& engine_;
  const uint64_t score_size_;
};

}  // namespace lockstep
