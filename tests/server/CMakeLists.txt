lockstep_test(server
  SOURCES
    access_test.cc allowance_test.cc json_text_test.cc near_misses_test.cc record_test.cc
    requests_test.cc response_store_test.cc service_test.cc tools_test.cc writers_test.cc
  USES lockstep_server)
