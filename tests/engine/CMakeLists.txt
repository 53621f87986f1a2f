lockstep_test(engine
  SOURCES
    constraint_test.cc
  USES lockstep_engine)
