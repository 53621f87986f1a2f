# Headers only. They are tested with the kernels.
