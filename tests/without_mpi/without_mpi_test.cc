#include <sys/wait.h>

#include <cstdlib>

#include "base/error.h"
#include "base/file.h"
#include "lockstep/ranks.h"
#include "support/files.h"

namespace lockstep::testing {
namespace {

struct Outcome {
  int status;
  std::string output;
  std::string errors;
};

Outcome run_program(std::string_view environment, std::string_view arguments) {
  const TempDir folder;
  const std::string output = folder.path() / "output";
  const std::string errors = folder.path() / "errors";
  const std::string command = fmt::format("{} '{}' {} >'{}' 2>'{}'", environment, LOCKSTEP_PROGRAM,
                                          arguments, output, errors);
  const int status = std::system(command.c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(output), read_file(errors)};
}

Outcome ask_for_a_sum(std::string_view environment, std::string_view flags) {
  return run_program(
      environment,
      fmt::format("generate --prompt 'What is 7 + 8?' --seed 1 --threads 1 {}", flags));
}

void expect_reason_and_fix(const std::string& message) {
  EXPECT_CONTAINS(message, "need MPI, and this Lockstep was built without it");
  EXPECT_CONTAINS(message, "install libopenmpi-dev");
}

void expect_refusal(const Outcome& outcome) {
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.output, "");
  expect_reason_and_fix(outcome.errors);
}

TEST(WithoutMpi, OneRankAnswers) {
  const Outcome outcome = ask_for_a_sum("OMPI_COMM_WORLD_SIZE=1", "--tp 1");
  EXPECT_EQ(outcome.status, 0) << outcome.errors;
  EXPECT_EQ(outcome.output, "7 + 8 = 15.\n");
}

TEST(WithoutMpi, TheVersionSaysSo) {
  EXPECT_CONTAINS(run_program("", "--version").output, "without MPI");
}

// It must not get as far as looking for mpirun.
TEST(WithoutMpi, TwoRanksAreRefused) { expect_refusal(ask_for_a_sum("PATH=", "--tp 2")); }

// Each process would otherwise run the whole model by itself.
TEST(WithoutMpi, ALaunchersRanksAreRefused) {
  expect_refusal(ask_for_a_sum("OMPI_COMM_WORLD_SIZE=2", ""));
  expect_refusal(ask_for_a_sum("PMIX_RANK=0", "--tp 2"));
}

TEST(WithoutMpi, TheApiRefusesToJoinRanks) {
  expect_reason_and_fix(error_of([] { const Ranks ranks; }));
}

}  // namespace
}  // namespace lockstep::testing
