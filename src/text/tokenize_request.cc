#include "text/tokenize_request.h"

#include "text/chat_request.h"
#include "text/json_field.h"

namespace lockstep {

std::string answer_tokenize_request(std::string_view request_json, const Tokenizer& tokenizer,
                                    const PromptFormat& format) {
  const JsonDocument document(request_json, "the request");
  const JsonField request = document.root();
  const JsonField prompt = request["prompt"];
  if (prompt.present() == request["messages"].present()) {
    request.refuse("must have either `prompt` or `messages`");
  }
  // Only its type matters: this tokenizer adds no token either way.
  request["add_special_tokens"].boolean_or(true);

  const std::vector<int32_t> tokens = prompt.present() ? tokenizer.encode(prompt.string())
                                                       : format.render(read_chat_request(request));
  std::string response = R"({"tokens":[)";
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (i > 0) response += ',';
    response += std::to_string(tokens[i]);
  }
  return response.append(R"(],"count":)").append(std::to_string(tokens.size())).append("}");
}

}  // namespace lockstep
