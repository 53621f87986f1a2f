find_package(ZLIB REQUIRED)

lockstep_test(engram
  SOURCES ../cache/counted_new.cc hash_test.cc reference_test.cc rows_test.cc
  USES lockstep_engram lockstep_checkpoint lockstep_text ZLIB::ZLIB)
