#pragma once

#include <cstddef>
#include <string>
#include <utility>

#include "lockstep/error.h"

namespace lockstep {

class TooIntricate : public Error {
 public:
  using Error::Error;
};

// Bounds the work of compiling, which a short text can make exponential. It counts steps and not
// time, so that a refusal is the same everywhere.
class Budget {
 public:
  // What is spent here is also spent from `outer`.
  Budget(size_t steps, std::string refusal, Budget* outer = nullptr)
      : left_(steps), refusal_(std::move(refusal)), outer_(outer) {}

  void spend(size_t steps) {
    for (Budget* budget = this; budget != nullptr; budget = budget->outer_) {
      if (steps > budget->left_) throw TooIntricate(budget->refusal_);
      budget->left_ -= steps;
    }
  }

 private:
  size_t left_;
  std::string refusal_;
  Budget* outer_;
};

}  // namespace lockstep
