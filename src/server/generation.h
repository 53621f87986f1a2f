#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "server/protocol.h"

namespace lockstep {

// The requests of one job, as one stream of outputs. They run together and are read in turn.
class Generation {
 public:
  // Takes the job's requests. Throws an Error, and then none of them runs.
  Generation(Engine& engine, Job& job);

  std::span<const int32_t> first_prompt() const { return parts_.front().stream.prompt(); }
  int choices() const { return static_cast<int>(usage_.size()); }
  bool done() const { return unfinished_ == 0; }
  // Empty when the time is up.
  std::optional<Output> next(std::chrono::milliseconds timeout);
  // Waits for the engine to let go, so that the usage is final.
  void cancel();

  // A prompt counts once, however many choices it has. Times are those of the first start, the
  // first token and the last end.
  const Usage& total() const { return total_; }
  // Of the last choice to end.
  Finish finish() const { return finish_; }

 private:
  struct Part {
    Stream stream;
    int first_choice;
  };

  void account(const Output& output, bool counts_prompt);

  const bool whole_calls_;
  const bool hides_reasoning_;
  std::vector<Part> parts_;
  size_t current_ = 0;
  std::vector<Usage> usage_;  // by choice
  int unfinished_ = 0;
  Usage total_;
  Finish finish_ = Finish::kNone;
};

}  // namespace lockstep
