#pragma once

// What ggml's block formats share. A weight is step * scale * code - offset step * offset, where
// the steps are a stored block's F16 numbers and the rest are whole. Both products are exact.
//
// Packing keeps the size. The 16 rows' stored blocks become a line for each of their words, and
// half a line for a step that fills no word. Four blocks of 32 columns make one packed block.
//
// Matmul with int8 activations, for each 128 columns. With stored blocks of 256, where dot is the
// exact sum over scale * code, and offsets that over the offsets, each rounded once to a float:
//   term = dot * step
//   term = fma(offsets, -offset step, term), in a format that has offsets
//   total = fma(term, token scale, total)
// With stored blocks of 32, where dot is the exact sum over one's codes, and s starts at 0:
//   total = fma(s, token scale, total), where s = fma(dot, step, s) by stored block
// Matmul with floats: as in f32.h, over the decoded weights.

#include "formats/scalars.h"

namespace lockstep {

struct WeightFactors {
  int code;
  int scale = 1;
  int offset = 0;
};

// Field `index` of a run of words, counting from the low end of the first. No field spans two.
template <int kBits>
LOCKSTEP_HOST_DEVICE int bit_field(const uint32_t* words, int index) {
  return static_cast<int>(words[index * kBits / 32] >> index * kBits % 32 & ((1U << kBits) - 1));
}

// Three layouts that recur. Nibbles: 16 bytes hold 32 columns, first in their low halves.
LOCKSTEP_HOST_DEVICE inline int nibble_of(const uint32_t* words, int col) {
  return bit_field<8>(words, col / 32 * 16 + col % 16) >> col / 16 % 2 * 4 & 15;
}
// 32 bytes hold 128 columns, in their lowest two bits first.
LOCKSTEP_HOST_DEVICE inline int two_bits_of(const uint32_t* words, int col) {
  return bit_field<8>(words, col / 128 * 32 + col % 32) >> col / 32 % 4 * 2 & 3;
}
// 32 bytes hold 256 columns, in their lowest bit first.
LOCKSTEP_HOST_DEVICE inline int top_bit_of(const uint32_t* words, int col) {
  return bit_field<8>(words, col % 32) >> col / 32 & 1;
}

// `Format` derives from this, replaces the defaults that do not fit, and adds kName and
//   factors(words, col)  of one weight, from a stored block's words after arrange()
// A step that fills no word counts as the last word, wherever the file has it.
template <typename Format, int kColsInFile, int kBytesInFile>
struct GgmlBlock {
  static constexpr int kStoredCols = kColsInFile;
  static constexpr int kStoredBytes = kBytesInFile;
  static constexpr int kCols = kStoredCols < kBlockCols ? kBlockCols : kStoredCols;
  static constexpr int kBytes = kCols / kStoredCols * kStoredBytes * kLanes;
  static constexpr int kWords = kStoredBytes / 4;
  static constexpr bool kHasLoneStep = kStoredBytes % 4 != 0;

  static constexpr bool kIntegerMatmul = true;
  static constexpr bool kLoneStepLeads = kHasLoneStep;
  static constexpr int kStepWord = kWords;  // the step is its low half, any offset step its high
  static constexpr float kStepUnit = 1;     // the step is the stored number times this
  static constexpr int kScaleCols = 32;     // that share a scale and an offset
  static constexpr bool kHasOffsets = false;

  // Moves bits within the words of one group of 32 columns. Words lie `stride` apart.
  LOCKSTEP_HOST_DEVICE static void arrange(uint32_t* /*words*/, int /*stride*/, int /*group*/) {}

  LOCKSTEP_HOST_DEVICE static uint32_t step_codes(const uint32_t* words) {
    return words[Format::kStepWord];
  }

  // Unlike the other formats', this writes the row into its block, which must start as zeros.
  LOCKSTEP_HOST_DEVICE static void pack_row(const StoredPanel& source, int row, int first_col,
                                            std::byte* block) {
    for (int col = first_col; col < first_col + kCols && col < source.cols; col += kStoredCols) {
      uint32_t words[kWords + 1];
      read_stored(source.values + row * source.row_stride + col / kStoredCols * kStoredBytes,
                  words);
      for (int line = 0; line < kWords; ++line)
        memcpy(block + line * kLineBytes + 4 * row, words + line, 4);
      if (kHasLoneStep) memcpy(block + kWords * kLineBytes + 2 * row, words + kWords, 2);
      block += kStoredBytes * kLanes;
    }
  }

  LOCKSTEP_HOST_DEVICE static float decode(const std::byte* block, int row, int col) {
    block += col / kStoredCols * kStoredBytes * kLanes;
    uint32_t words[kWords + 1];
    for (int line = 0; line < kWords; ++line) words[line] = block_word(block, line, row);
    words[kWords] = kHasLoneStep ? element_at<uint16_t>(block + kWords * kLineBytes, row) : 0;
    return weight(Format::factors(words, col % kStoredCols), step(words), offset_step(words));
  }

  LOCKSTEP_HOST_DEVICE static void decode_stored(const std::byte* stored, float* out) {
    uint32_t words[kWords + 1];
    read_stored(stored, words);
    const float steps[2] = {step(words), offset_step(words)};
    for (int col = 0; col < kStoredCols; ++col)
      out[col] = weight(Format::factors(words, col), steps[0], steps[1]);
  }

  // Writes kWords + 1 words.
  LOCKSTEP_HOST_DEVICE static void read_stored(const std::byte* stored, uint32_t* words) {
    memcpy(words, stored + (Format::kLoneStepLeads ? 2 : 0), kWords * sizeof(uint32_t));
    words[kWords] =
        kHasLoneStep ? element_at<uint16_t>(stored, Format::kLoneStepLeads ? 0 : 2 * kWords) : 0;
    for (int group = 0; group < kStoredCols / kGroupCols; ++group) Format::arrange(words, 1, group);
  }

  LOCKSTEP_HOST_DEVICE static float step(const uint32_t* words) {
    return decode_f16(Format::step_codes(words)) * Format::kStepUnit;
  }
  LOCKSTEP_HOST_DEVICE static float offset_step(const uint32_t* words) {
    return Format::kHasOffsets ? decode_f16(Format::step_codes(words) >> 16) : 0;
  }

 private:
  LOCKSTEP_HOST_DEVICE static float weight(WeightFactors factors, float step, float offset_step) {
    return step * static_cast<float>(factors.scale * factors.code) -
           offset_step * static_cast<float>(factors.offset);
  }
};

}  // namespace lockstep
