#pragma once

#include <atomic>
#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace lockstep {

using Deadline = std::chrono::steady_clock::time_point;
Deadline deadline_in(double seconds);

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int number() const { return number_; }

 private:
  int number_;
};

// Once raised, it ends every wait on a socket that was given it.
class Alarm {
 public:
  Alarm();

  void raise();
  bool raised() const { return raised_; }
  int descriptor() const { return event_.number(); }

 private:
  Descriptor event_;
  std::atomic<bool> raised_ = false;
};

// A peer that has finished sending may or may not still read; only a write tells.
enum class Peer { kOpen, kFinishedSending, kGone };

// A TCP connection whose every wait is bounded.
class Socket {
 public:
  explicit Socket(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}

  // The number of bytes read, which is 0 at the end. Empty if the wait ended first.
  std::optional<size_t> receive(std::span<char> into, Deadline deadline, const Alarm& alarm);
  // False if the peer is gone, or has taken nothing for `patience` seconds.
  bool send(std::string_view bytes, double patience, const Alarm& alarm);
  void finish_sending();
  Peer peer() const;

 private:
  Descriptor descriptor_;
};

class Listener {
 public:
  // Port 0 picks a free one. Throws Error.
  Listener(const std::string& host, int port);

  // Such as "http://127.0.0.1:8000".
  const std::string& url() const { return url_; }
  bool is_loopback() const { return is_loopback_; }

  // Empty once the alarm is raised.
  std::optional<Socket> accept(const Alarm& alarm);

 private:
  void read_address();

  Descriptor descriptor_;
  std::string url_;
  bool is_loopback_ = false;
};

}  // namespace lockstep
