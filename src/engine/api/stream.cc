#include "engine/api/stream_state.h"

namespace lockstep {
namespace {

bool has_news(const Stream::State& state) {
  return !state.outputs.empty() || state.unfinished == 0;
}

std::optional<Output> pop(Stream::State& state) {
  if (state.outputs.empty()) return std::nullopt;
  Output output = std::move(state.outputs.front());
  state.outputs.pop_front();
  return output;
}

}  // namespace

void Stream::State::push(Output output) {
  {
    const std::lock_guard lock(mutex);
    if (output.finish != Finish::kNone) --unfinished;
    outputs.push_back(std::move(output));
  }
  changed.notify_all();
  try {
    if (on_output) on_output();
  } catch (...) {
    // The caller's fault must not stop the engine's thread, which serves everyone.
    cancelled = true;
  }
}

Stream::Stream(std::shared_ptr<State> state) : state_(std::move(state)) {}

Stream::Stream(Stream&& other) noexcept = default;

Stream& Stream::operator=(Stream&& other) noexcept {
  if (this != &other) {
    cancel();
    state_ = std::move(other.state_);
  }
  return *this;
}

Stream::~Stream() { cancel(); }

std::optional<Output> Stream::next() {
  std::unique_lock lock(state_->mutex);
  state_->changed.wait(lock, [this] { return has_news(*state_); });
  return pop(*state_);
}

std::optional<Output> Stream::next(std::chrono::milliseconds timeout) {
  std::unique_lock lock(state_->mutex);
  state_->changed.wait_for(lock, timeout, [this] { return has_news(*state_); });
  return pop(*state_);
}

bool Stream::done() const {
  const std::lock_guard lock(state_->mutex);
  return state_->outputs.empty() && state_->unfinished == 0;
}

void Stream::cancel() {
  if (state_) state_->cancelled = true;
}

std::span<const int32_t> Stream::prompt() const { return state_->prompt; }

}  // namespace lockstep
