add_executable(reply reply.cc)
lockstep_configure(reply)
target_link_libraries(reply PRIVATE Lockstep::lockstep)
