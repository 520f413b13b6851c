#include "quant/importers/packed_words.hpp"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <memory>
#include <mutex>

#include "core/units.hpp"

namespace peftrun {
namespace {

Tensor unpack_words(const Tensor& words, const WordPacking& packing) {
  const int64_t columns = words.size(1);
  const uint32_t mask = (1U << packing.bits) - 1;
  const uint32_t addend = packing.addend;
  Tensor values = at::empty({words.size(0) * packing.per_word(), columns}, at::kByte);
  for (int64_t row = 0; row < values.size(0); ++row) {
    const int64_t index = row % packing.per_word();
    const int64_t shift = (packing.is_interleaved ? index / 2 + index % 2 * 4 : index) * packing.bits;
    const uint32_t* from =
        static_cast<const uint32_t*>(words.data_ptr()) + row / packing.per_word() * columns;
    uint8_t* to = values.data_ptr<uint8_t>() + row * columns;
    for (int64_t i = 0; i < columns; ++i) to[i] = static_cast<uint8_t>((from[i] + addend) >> shift & mask);
  }
  return values;
}

}  // namespace

RowReader unpacking_reader(const StoredTensor& words, const WordPacking& packing) {
  return [words, packing](int64_t first, int64_t count) {
    const int64_t first_word = first / packing.per_word();
    return unpack_words(words.read_rows(first_word, packing.words_for(first + count) - first_word), packing)
        .narrow(0, first % packing.per_word(), count);
  };
}

Tensor pack_nibbles(const Tensor& values) {
  const int64_t columns = values.size(1);
  Tensor packed = at::empty({values.size(0), ceil_div(columns, 2)}, at::kByte);
  for (int64_t row = 0; row < values.size(0); ++row) {
    const uint8_t* from = values.data_ptr<uint8_t>() + row * values.stride(0);
    uint8_t* to = packed.data_ptr<uint8_t>() + row * packed.size(1);
    for (int64_t i = 0; i < columns / 2; ++i)
      to[i] = static_cast<uint8_t>(from[2 * i] | from[2 * i + 1] << 4U);
    if (columns % 2 != 0) to[columns / 2] = from[columns - 1];
  }
  return packed;
}

RowReader reading_ahead(RowReader read, int64_t rows, int64_t ahead) {
  struct Held {
    std::mutex mutex;
    int64_t first = 0;
    Tensor rows;
  };
  return [read = std::move(read), rows, ahead, held = std::make_shared<Held>()](int64_t first,
                                                                                int64_t count) {
    const std::scoped_lock lock(held->mutex);
    if (!held->rows.defined() || first < held->first || first + count > held->first + held->rows.size(0)) {
      held->rows.reset();
      held->rows = read(first, std::min(std::max(count, ahead), rows - first));
      held->first = first;
    }
    Tensor wanted = held->rows.narrow(0, first - held->first, count);
    if (first + count == rows) held->rows.reset();
    return wanted;
  };
}

}  // namespace peftrun
