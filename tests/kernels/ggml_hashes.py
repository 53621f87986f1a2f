"""Prints kGgmlCases of ggml_blocks.h, from the decoders of the Python package `gguf`."""

import gguf
import numpy as np

STEP_TOPS = {
    **{"F32": [3], "F16": [1], "BF16": [1], "MXFP4": [], "Q2_K": [81, 83], "Q3_K": [109]},
    **{"Q4_K": [1, 3], "Q5_K": [1, 3], "Q6_K": [209], "IQ1_M": [55]},
    **{name: [1] for name in ("Q8_0", "Q4_0", "IQ4_NL", "IQ4_XS", "IQ1_S", "IQ2_XXS")},
    **{name: [1] for name in ("IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")},
}
COUNT = 1 << 18

for name, tops in STEP_TOPS.items():
    kind = gguf.GGMLQuantizationType[name]
    cols, size = gguf.GGML_QUANT_SIZES[kind]
    draws = np.random.RandomState(int(kind)).randint(0, 1 << 32, (COUNT // cols, size), np.uint32)
    blocks = draws.astype(np.uint8)
    blocks[:, tops] &= 0xBF
    if name == "MXFP4":
        blocks[:, 0] = blocks[:, 0] & 15 | 112
    values = gguf.quants.dequantize(blocks, kind).ravel() + np.float32(0)
    digest = 0
    for bits in values.view(np.uint32).tolist():
        digest = (digest * 0x100000001B3 + bits) % (1 << 64)
    print(f"    {{{int(kind)}, {{{', '.join(map(str, tops))}}}, 0x{digest:016X}}},  // {name}")
