lockstep_library(text
  SOURCES
    json_field.cc python_json.cc utf8.cc
    chat/content_parts.cc chat/thinking_fields.cc chat/tool_set.cc
    chat/chat_request.cc chat/dsml_reader.cc chat/prompt_format.cc chat/prompt_texts.cc
    chat/prompt_writer.cc chat/python_constants.cc chat/reply_parser.cc chat/tokenize_request.cc
    chat/format_choice.cc chat/tool_names.cc chat/turns.cc
    grammar/automaton.cc grammar/call_matcher.cc grammar/formats.cc grammar/json_matcher.cc
    grammar/json_scanners.cc grammar/number_range.cc grammar/pattern.cc grammar/pattern_syntax.cc
    grammar/reply_constraint.cc grammar/rule_algebra.cc grammar/rule_exclusion.cc grammar/schema.cc
    grammar/schema_rules.cc grammar/text_matcher.cc grammar/token_trie.cc
    tokenizer/byte_pair_encoder.cc tokenizer/detokenizer.cc tokenizer/pre_tokenizer.cc
    tokenizer/stand_ins.cc tokenizer/token_names.cc tokenizer/tokenizer.cc
    tokenizer/tokenizer_file.cc
  USES lockstep_base PkgConfig::pcre2 PkgConfig::utf8proc)
