lockstep_library(cache SOURCES pages.cc step_plan.cc USES lockstep_base)
