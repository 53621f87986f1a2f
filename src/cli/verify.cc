#include <array>

#include "base/error.h"
#include "base/file.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/locate.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "engine/api/request_checks.h"
#include "text/tokenizer/tokenizer.h"

namespace lockstep {
namespace {

// A conversation, so that a real drafter is right some of the time and wrong at others.
constexpr std::string_view kBuiltInText =
    "<｜User｜>Hello! My name is Ada.<｜Assistant｜></think>Hello, Ada! How can I help?"
    "<｜end▁of▁sentence｜><｜User｜>What is 7 + 8?<｜Assistant｜></think>7 + 8 = 15."
    "<｜end▁of▁sentence｜><｜User｜>Count to 10.<｜Assistant｜></think>1, 2, 3, 4, 5, 6, 7, 8, 9, "
    "10."
    "<｜end▁of▁sentence｜><｜User｜>Tell me a story.<｜Assistant｜></think>Once upon a time, a "
    "lighthouse keeper kept two clocks. Every night she wound them both, and every morning they "
    "showed the same time, whatever the weather had done. One winter a ship brought a third clock, "
    "which ran a little fast, and for the first time she had to ask which of them was right. She "
    "wrote down all three readings each day for a year, compared them with the stars, and found "
    "that the old pair had been wrong together all along.<｜end▁of▁sentence｜><｜User｜>Write a "
    "function that adds the numbers in a list.<｜Assistant｜></think>def total(numbers):\n"
    "    result = 0\n    for number in numbers:\n        result += number\n    return result\n";

}  // namespace

int run_verify(const VerifyArguments& arguments) {
  const std::filesystem::path folder = locate_model(arguments.model.resolve());
  const Tokenizer tokenizer(read_model_texts(folder).tokenizer);
  const std::vector<int32_t> text = tokenizer.encode(
      arguments.text_file.empty() ? std::string(kBuiltInText) : read_file(arguments.text_file));
  if (text.empty()) fail("{} is empty. Give a file with some text.", arguments.text_file);

  // Verification sets these itself.
  Options options = arguments.model.options;
  options.max_model_len = verify_context(open_checkpoint(folder, options.draft_model)->config(),
                                         arguments.settings.full);
  options.enable_prefix_caching = true;
  LoadedModel model(folder, options);
  check_token_ids(text, model.config().vocab_size, "the text");
  model.announce();

  std::array<int, 3> counts{};
  verify_model(model, text, arguments.settings, [&](const CaseReport& report) {
    constexpr std::array kVerdicts = {"passed", "not exercised", "FAILED"};
    const auto verdict = static_cast<size_t>(report.verdict);
    ++counts[verdict];
    print_now(fmt::format("{:<30}{:<15}{}\n", report.name, kVerdicts[verdict], report.detail));
  });
  print_now(fmt::format("Cases: {} passed, {} not exercised, {} failed\n", counts[0], counts[1],
                        counts[2]));
  return counts[2] == 0 ? 0 : 1;
}

}  // namespace lockstep
