#include "formats/stored_tensor.hpp"

#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.hpp"
#include "core/sha256.hpp"
#include "core/units.hpp"

namespace peftrun {
namespace {

// Fills `out` from elements that lie at these strides. Where they are far apart, as in a few rows of a
// transposed matrix, it reads them in parts, so that memory follows `out` and not the storage.
void gather(const InputFile& file, int64_t offset, at::IntArrayRef strides, const Tensor& out) {
  constexpr int64_t kSmallReadBytes = 16384;
  int64_t span = 1;
  int64_t widest = -1;
  for (int64_t i = 0; i < out.dim(); ++i) {
    span += (out.size(i) - 1) * strides[i];
    if (out.size(i) > 1 && (widest < 0 || strides[i] > strides[widest])) widest = i;
  }
  if (span <= 2 * out.numel() || span * out.element_size() <= kSmallReadBytes) {
    const Tensor elements = at::empty({span}, out.options());
    file.read(offset, elements.data_ptr(), span * out.element_size());
    out.copy_(elements.as_strided(out.sizes(), strides));
    return;
  }
  const int64_t half = out.size(widest) / 2;
  gather(file, offset, strides, out.slice(widest, 0, half));
  gather(file, offset + half * strides[widest] * out.element_size(), strides, out.slice(widest, half));
}

// `count` bytes from `first` on, as if the tensor were row-major.
std::string read_bytes(const StoredTensor& tensor, int64_t first, int64_t count) {
  if (tensor.strides.empty()) return tensor.file->read(tensor.offset + first, count);
  const int64_t row_bytes = tensor.bytes / tensor.shape[0];
  const int64_t first_row = first / row_bytes;
  const Tensor rows = tensor.read_rows(first_row, ceil_div(first + count, row_bytes) - first_row);
  return {static_cast<const char*>(rows.data_ptr()) + first % row_bytes, static_cast<size_t>(count)};
}

}  // namespace

void StoredTensor::expect_floats(at::IntArrayRef expected, std::string_view expectation) const {
  if (!dtype || !at::isFloatingType(*dtype)) {
    throw InputError("{}: tensor '{}' has type {}; use weights stored as F32, BF16 or F16",
                     file->path().string(), name, type_name);
  }
  if (!expected.equals(shape)) {
    throw InputError("{}: tensor '{}' has shape {}, but should have {} {}", file->path().string(), name,
                     format_shape(shape), format_shape(expected), expectation);
  }
}

Tensor StoredTensor::read() const {
  Tensor tensor = at::empty(shape, dtype.value());
  if (strides.empty()) {
    file->read(offset, tensor.data_ptr(), bytes);
  } else {
    gather(*file, offset, strides, tensor);
  }
  return tensor;
}

Tensor StoredTensor::read_rows(int64_t first, int64_t count) const { return rows(first, count).read(); }

StoredTensor StoredTensor::rows(int64_t first, int64_t count) const {
  ensure(!shape.empty() && first >= 0 && count > 0 && first + count <= shape[0],
         "rows lie inside their tensor");
  const int64_t row_bytes = bytes / shape[0];
  StoredTensor some = *this;
  some.shape[0] = count;
  some.offset +=
      first *
      (strides.empty() ? row_bytes : strides[0] * static_cast<int64_t>(c10::elementSize(dtype.value())));
  some.bytes = count * row_bytes;
  return some;
}

StoredTensor StoredTensor::entry(int64_t index) const {
  StoredTensor one = rows(index, 1);
  one.shape.erase(one.shape.begin());
  if (!strides.empty()) one.strides.erase(one.strides.begin());
  return one;
}

StoredTensor StoredTensor::transposed() const {
  ensure(shape.size() == 2, "only a matrix is transposed");
  StoredTensor other = *this;
  other.shape = {shape[1], shape[0]};
  other.strides = strides.empty() ? std::vector<int64_t>{1, shape[1]} : std::vector{strides[1], strides[0]};
  return other;
}

std::string fingerprint(const StoredTensors& tensors) {
  constexpr int64_t kSampleBytes = 4096;
  Sha256 hash;
  for (const auto& [name, tensor] : tensors) {
    const int64_t sample = std::min(kSampleBytes, tensor.bytes);
    hash.add(fmt::format("{} {} {}\n", name, tensor.type_name, format_shape(tensor.shape)));
    hash.add(read_bytes(tensor, 0, sample));
    hash.add(read_bytes(tensor, tensor.bytes - sample, sample));
  }
  return hash.finish();
}

std::string format_shape(at::IntArrayRef shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

}  // namespace peftrun
