#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "lockstep/engine.h"

namespace lockstep {

// What a request's choices and its reader share. A slow reader holds up nobody: outputs wait here.
struct Stream::State {
  State(std::vector<int32_t> prompt_tokens, int choices, std::function<void()> notify)
      : prompt(std::move(prompt_tokens)), on_output(std::move(notify)), unfinished(choices) {}

  void push(Output output);

  const std::vector<int32_t> prompt;
  const std::function<void()> on_output;
  std::atomic<bool> cancelled = false;

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Output> outputs;
  int unfinished;
};

}  // namespace lockstep
