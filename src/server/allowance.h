#pragma once

// Counts the memory of requests and replies, so that it stays within what the plan has set aside.

#include <atomic>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace lockstep {

// No Error, so that code which explains errors of the input passes it on.
class NoRoom : public std::runtime_error {
 public:
  NoRoom(bool for_ever, const std::string& message)
      : std::runtime_error(message), lasting(for_ever) {}

  bool lasting;  // The request would not fit even if it were alone.
};

// What all requests share. Any thread may use it.
class Allowance {
 public:
  explicit Allowance(uint64_t capacity) : capacity_(capacity) {}

  void set_capacity(uint64_t bytes) { capacity_ = bytes; }

 private:
  friend class Claim;

  std::atomic<uint64_t> capacity_;
  std::atomic<uint64_t> used_ = 0;
};

// The sum of one request's claims. One thread at a time may use it and them.
class Account {
 public:
  explicit Account(Allowance& allowance) : allowance_(allowance) {}
  Account(const Account&) = delete;

 private:
  friend class Claim;

  Allowance& allowance_;
  uint64_t bytes_ = 0;
};

// Memory for one purpose. Grow it before allocating, and let it outlive what it stands for.
class Claim {
 public:
  enum class Work { kNew, kRunning };

  // `purpose` ends the sentence "the request needs about 9 MiB", and says what to change.
  Claim(Account& account, const char* purpose, Work work = Work::kNew)
      : account_(account), purpose_(purpose), work_(work) {}
  Claim(const Claim&) = delete;
  ~Claim() { give_back(bytes_); }

  // These throw NoRoom, and then change nothing. Large claims cannot have the last eighth of the
  // allowance, so that small requests go on being served. The last 16th is for running work alone,
  // so that a full queue does not end a reply.
  void resize(uint64_t bytes);
  void grow(uint64_t bytes) { resize(bytes_ + bytes); }
  // Only if so many more bytes could never be had.
  void check_possible(uint64_t bytes) const;

 private:
  void give_back(uint64_t bytes);

  Account& account_;
  const char* purpose_;
  Work work_;
  uint64_t bytes_ = 0;
};

// Makes the heap return what is freed. Without that, the process would keep each thread's peak.
void keep_heap_small();

}  // namespace lockstep
