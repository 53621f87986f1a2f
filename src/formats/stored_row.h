#pragma once

// Rows as a file has them, in any format whose scales lie among its values.

#include "formats/layout.h"

namespace lockstep {

// How many columns a stored block has, or 0 if decode_stored_row() cannot read the format.
int stored_block_cols(WeightFormat format);

// `cols` is a multiple of that, and `row` may have any alignment.
void decode_stored_row(WeightFormat format, const std::byte* row, int cols, float* out);

}  // namespace lockstep
