lockstep_library(text
  SOURCES
    byte_pair_encoder.cc call_matcher.cc chat_request.cc detokenizer.cc dsml_reader.cc json_field.cc
    json_matcher.cc json_scanners.cc pre_tokenizer.cc prompt_format.cc prompt_texts.cc
    prompt_writer.cc python_constants.cc python_json.cc reply_constraint.cc reply_parser.cc
    schema.cc schema_rules.cc stand_ins.cc token_names.cc token_trie.cc tokenize_request.cc
    tokenizer.cc tokenizer_file.cc turns.cc utf8.cc
  USES lockstep_base PkgConfig::pcre2)
