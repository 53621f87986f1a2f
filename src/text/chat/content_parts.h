#pragma once

// The parts of a message as text, and what becomes of those that hold none.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/chat_settings.h"
#include "text/json_field.h"

namespace lockstep {

// Adds `text` after a blank line.
void append_paragraph(std::string_view text, std::string& to);

// Warns, once for each pair, that the model does not get something: the "tool" of the `type`
// "web_search", say.
void note_skipped(std::string_view what, std::string_view type);

// What stands for a part that the model cannot read, such as an image.
std::string unreadable_part(const JsonField& part, bool refuse);
// Whether to refuse such a part of new input. A client cannot take back its history, and some add
// the next prompt to a message that was refused, so with any text a refusal would repeat for ever.
inline bool refuses_unreadable(bool has_text, const ChatSettings& settings) {
  return settings.refuse_images || !has_text;
}

// Empty unless `data`, which is base64 or a data URL of it, holds a text file.
std::optional<std::string> decode_text_file(std::string_view data);

// The text of each part of a `content` of OpenAI's. Parts of reasoning go to `reasoning`, if given.
std::vector<std::string> read_parts(const JsonField& content, bool is_new_input,
                                    const ChatSettings& settings, std::string* reasoning = nullptr);

}  // namespace lockstep
