#include <iostream>

#include "base/log.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/locate.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "text/chat/format_choice.h"
#include "text/chat/tokenize_request.h"
#include "text/python_json.h"

namespace lockstep {

// A bad line gets an error in its place, so that the answers stay in step with the requests.
int run_tokenize(const ModelArguments& arguments) {
  const ModelTexts texts = read_model_texts(locate_model(arguments.resolve()));
  const Tokenizer tokenizer(texts.tokenizer);
  const PromptFormat format =
      choose_prompt_format(chat_format_of(tokenizer), arguments.options.chat_format,
                           texts.chat_guess, tokenizer, texts.others);
  int status = 0;
  int number = 1;
  for (std::string line; std::getline(std::cin, line); ++number) {
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    std::string answer;
    try {
      answer = answer_tokenize_request(line, tokenizer, format);
    } catch (const Error& error) {
      log_warning("line {}: {}", number, error.what());
      answer = fmt::format(R"({{"error":{{"message":{}}}}})", python_json_string(error.what()));
      status = 1;
    }
    print_now(answer + "\n");
  }
  return status;
}

}  // namespace lockstep
