set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)

lockstep_library(parallel
  SOURCES
    exchange.cc rank_group.cc
    mpi/mpi_calls.cc mpi/mpi_group.cc mpi/watchdog.cc
  USES lockstep_base)
target_link_libraries(lockstep_parallel PRIVATE MPI::MPI_CXX)
