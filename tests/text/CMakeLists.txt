find_package(ZLIB REQUIRED)

lockstep_test(text
  SOURCES
    chat_request_test.cc fixtures.cc json_test.cc prompt_format_test.cc prompt_texts_test.cc
    reference_test.cc reply_constraint_test.cc reply_parser_test.cc schema_test.cc tokenizer_test.cc
    v41_format_test.cc
  USES lockstep_text ZLIB::ZLIB)
