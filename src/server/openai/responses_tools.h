#pragma once

#include "server/openai/responses.h"
#include "text/chat/tool_names.h"
#include "text/chat/tool_set.h"

namespace lockstep {

// The tools of a request to Responses, wherever in it they are declared.
class ResponsesTools {
 public:
  explicit ResponsesTools(const ChatSettings& settings) : settings_(settings), set_(settings) {}

  // For the tool section.
  void declare(const JsonField& list);
  // These are for the history, and return the text that tells the model.
  std::string load(const JsonField& list);
  std::string update(const JsonField& changes);

  // Of a call or a choice: the name that the model knows.
  std::string flat_name_in(const JsonField& item) const;
  // Call it once, last.
  void apply(const JsonField& choice, ResponsesInput& input);

 private:
  bool has_namespaces() const;
  // `loaded` is null for the tool section.
  void read(const JsonField& item, const Namespace& group, std::string* loaded);
  Namespace read_group(const JsonField& item);
  void read_function(const JsonField& item, bool custom, const Namespace& group,
                     std::string* loaded);
  void add(Tool tool, const DeclaredTool& original, bool deferred, std::string* loaded);
  std::vector<std::string> names_in(const JsonField& reference);

  const ChatSettings& settings_;
  ToolSet set_;
  std::map<std::string, DeclaredTool> declared_;
  std::map<std::string, std::vector<std::string>> by_namespace_;
  bool client_searches_ = false;
  size_t repeated_bytes_ = 0;
};

}  // namespace lockstep
