# Part of a build without MPI, and of no other.
lockstep_test(without_mpi SOURCES without_mpi_test.cc USES lockstep_engine)
target_compile_definitions(without_mpi_test PRIVATE LOCKSTEP_PROGRAM="$<TARGET_FILE:lockstep>")
add_dependencies(without_mpi_test lockstep)
