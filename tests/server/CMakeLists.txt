lockstep_test(server
  SOURCES
    access_test.cc json_text_test.cc record_test.cc requests_test.cc service_test.cc writers_test.cc
  USES lockstep_server)
