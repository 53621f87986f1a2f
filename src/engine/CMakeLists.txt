lockstep_library(engine
  SOURCES agreement.cc benchmark.cc choice.cc core.cc draft_policy.cc engine.cc executor.cc follower.cc front_end.cc guard.cc
          guard_cases.cc loaded_model.cc machine_limits.cc made_up_history.cc profile.cc trace_file.cc
          memory_plan.cc orders.cc ranks.cc request_checks.cc sampler.cc scheduler.cc sequence.cc sizing.cc
          stop_strings.cc stream.cc long_text.cc perplexity.cc
  USES lockstep_model lockstep_text)
target_compile_definitions(lockstep_engine PUBLIC LOCKSTEP_VERSION="${PROJECT_VERSION}")
