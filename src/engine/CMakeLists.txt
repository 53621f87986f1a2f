lockstep_library(engine
  SOURCES benchmark.cc choice.cc core.cc draft_policy.cc engine.cc executor.cc front_end.cc guard.cc
          guard_cases.cc loaded_model.cc machine_limits.cc
          memory_plan.cc request_checks.cc sampler.cc scheduler.cc sequence.cc sizing.cc
          stop_strings.cc stream.cc
  USES lockstep_model lockstep_text)
add_library(Lockstep::lockstep ALIAS lockstep_engine)
