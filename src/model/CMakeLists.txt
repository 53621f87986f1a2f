lockstep_library(model
  SOURCES
    layer_weights.cc layers.cc model.cc
    draft/drafter.cc draft/dspark.cc draft/mtp.cc
    v4/v4_model.cc v4/v4_weights.cc
    v41/cone_rows.cc v41/engram_stage.cc v41/v41_model.cc v41/v41_weights.cc
  USES lockstep_backend lockstep_engram)
