# The formats are tested with the kernels.
lockstep_library(formats SOURCES stored_row.cc USES lockstep_base)
