#pragma once

#include "formats/stored_tensor.hpp"
#include "quant/codec.hpp"

// Integers of 4 or 8 bits, several to an int32, as GPTQ, AWQ and compressed-tensors store them.
namespace peftrun {

struct WordPacking {
  int64_t bits = 4;
  bool is_interleaved = false;  // AWQ's order from the lowest bits up: 0, 2, 4, 6, 1, 3, 5, 7.
  uint32_t addend = 0;          // To each word, before it is taken apart.

  int64_t per_word() const { return 32 / bits; }
  int64_t words_for(int64_t count) const { return (count + per_word() - 1) / per_word(); }
};

// Rows of bytes, [rows, columns], from `words` of [words_for(rows), columns].
RowReader unpacking_reader(const StoredTensor& words, const WordPacking& packing);

// Two columns of 4-bit values to a byte, the first in the low nibble.
Tensor pack_nibbles(const Tensor& values);

// For a matrix that is stored transposed, where a few rows are many small pieces of the file. It reads
// `ahead` rows at a time, and holds them until others are asked for or the last of `rows` is.
RowReader reading_ahead(RowReader read, int64_t rows, int64_t ahead);

}  // namespace peftrun
