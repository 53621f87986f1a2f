find_package(Boost 1.74 REQUIRED CONFIG)

# The page's files are joined into one string literal. Editing one makes the next build configure
# again.
set(page_scripts page/markdown.js page/api.js page/turn.js page/app.js)
set_property(DIRECTORY APPEND PROPERTY
  CMAKE_CONFIGURE_DEPENDS page/index.html page/style.css ${page_scripts})
set(page_script "")
foreach(script IN LISTS page_scripts)
  file(READ ${script} text)
  string(APPEND page_script "${text}\n")
endforeach()
file(READ page/style.css page_style)
file(READ page/index.html page)
string(CONFIGURE "${page}" page @ONLY)
string(HEX "${page}" page_hex)
string(REGEX REPLACE "(..)" "\\\\x\\1" page_escaped "${page_hex}")
configure_file(page.cc.in page.cc @ONLY)

lockstep_library(server
  SOURCES
    allowance.cc api_error.cc fields.cc footprint.cc generation.cc job_fields.cc json_text.cc
    metrics.cc near_misses.cc prompt_size.cc protocol.cc queries.cc record.cc relay.cc
    reply_memory.cc server.cc service.cc
    anthropic/messages_request.cc anthropic/messages_tools.cc anthropic/messages_writer.cc
    http/access.cc http/connection.cc http/http_server.cc http/request_body.cc
    http/request_reader.cc
    openai/builtin_tools.cc openai/chat_completions.cc openai/choices_writer.cc
    openai/compaction.cc openai/completions.cc openai/custom_input.cc openai/response_store.cc
    openai/responses_input.cc openai/responses_request.cc openai/responses_tools.cc
    openai/responses_writer.cc openai/token_scores.cc
    ${CMAKE_CURRENT_BINARY_DIR}/page.cc
  USES lockstep_engine Boost::headers)
if(LOCKSTEP_SANITIZE)
  lockstep_compile_quickly(lockstep_server)
endif()
