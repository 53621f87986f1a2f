lockstep_library(parallel SOURCES exchange.cc rank_group.cc USES lockstep_base)

if(MPI_CXX_FOUND)
  target_sources(lockstep_parallel PRIVATE mpi/mpi_calls.cc mpi/mpi_group.cc mpi/watchdog.cc)
  target_link_libraries(lockstep_parallel PRIVATE MPI::MPI_CXX)
else()
  message(STATUS "Lockstep is built without MPI, so it will run as one rank only")
  target_sources(lockstep_parallel PRIVATE mpi/without_mpi.cc)
endif()
