# Runs `PROGRAM verify MODEL FLAGS`. It must exit with STATUS, and print something that matches
# EXPECT. With SHARED set, MODEL is one of the reference material's.
if(SHARED)
  if(DEFINED ENV{LOCKSTEP_SHARED})
    set(SHARED $ENV{LOCKSTEP_SHARED})
  endif()
  set(MODEL ${SHARED}/${MODEL})
  if(NOT EXISTS ${MODEL})
    message("skipped: needs the reference material in ../shared")
    return()
  endif()
endif()

separate_arguments(FLAGS)
execute_process(COMMAND ${PROGRAM} verify ${MODEL} --threads 1 ${FLAGS}
  OUTPUT_VARIABLE report RESULT_VARIABLE status)
message("${report}")
if(NOT status STREQUAL STATUS)
  message(FATAL_ERROR "the exit status is ${status}, not ${STATUS}")
elseif(NOT report MATCHES "${EXPECT}")
  message(FATAL_ERROR "nothing matches: ${EXPECT}")
endif()
