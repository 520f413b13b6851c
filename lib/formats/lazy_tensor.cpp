#include "formats/lazy_tensor.hpp"

#include <ATen/ops/full.h>
#include <fmt/format.h>

#include <algorithm>
#include <mutex>

#include "core/units.hpp"

namespace peftrun {
namespace {

constexpr int64_t kSlabElements = 128 * int64_t{1024};

int64_t slab_rows(const LazyTensor& tensor) {
  return round_up(ceil_div(kSlabElements, tensor.columns()), 16);
}

}  // namespace

LazyTensor LazyTensor::from(const StoredTensor& stored) {
  return {fmt::format("{}: tensor '{}'", stored.file->path().string(), stored.name), stored.shape,
          stored.dtype.value(), [stored](int64_t first, int64_t count) {
            return stored.shape.empty() ? stored.read().view({1}) : stored.read_rows(first, count);
          }};
}

LazyTensor LazyTensor::transpose_of(const StoredTensor& stored) {
  return transpose_of(stored, 0, stored.shape.back());
}

LazyTensor LazyTensor::transpose_of(const StoredTensor& stored, int64_t first_column, int64_t columns) {
  struct Held {
    std::mutex mutex;
    Tensor whole;
  };
  LazyTensor lazy = from(stored.transposed());
  lazy.shape.front() = columns;
  lazy.read_rows = [=, held = std::make_shared<Held>()](int64_t first, int64_t count) {
    const std::scoped_lock lock(held->mutex);
    if (!held->whole.defined()) held->whole = stored.read();
    Tensor rows = held->whole.narrow(1, first_column + first, count).t().clone(at::MemoryFormat::Contiguous);
    if (first + count == columns) held->whole.reset();
    return rows;
  };
  return lazy;
}

LazyTensor LazyTensor::from(const Tensor& values) {
  return {"a computed tensor", values.sizes().vec(), values.scalar_type(),
          [values](int64_t first, int64_t count) { return values.detach().narrow(0, first, count).cpu(); }};
}

LazyTensor LazyTensor::filled(const std::vector<int64_t>& shape, float value, at::ScalarType dtype) {
  return {"a constant tensor", shape, dtype, [shape, value, dtype](int64_t /*first*/, int64_t count) {
            std::vector<int64_t> some = shape;
            some[0] = count;
            return at::full(some, value, dtype);
          }};
}

void LazyTensor::for_each_slab(const std::function<void(int64_t, const Tensor&)>& use) const {
  const int64_t step = slab_rows(*this);
  for (int64_t first = 0; first < rows(); first += step)
    use(first, read_rows(first, std::min(step, rows() - first)));
}

LazyTensor LazyTensor::resized(int64_t total) const {
  if (total == rows()) return *this;
  LazyTensor other = *this;
  other.shape[0] = total;
  other.read_rows = [inner = *this](int64_t first, int64_t count) {
    const int64_t stored = std::clamp<int64_t>(inner.rows() - first, 0, count);
    if (stored == count) return inner.read_rows(first, count);
    Tensor rows = filled(inner.shape, 0, inner.dtype).read_rows(0, count);
    if (stored > 0) rows.narrow(0, 0, stored).copy_(inner.read_rows(first, stored));
    return rows;
  };
  return other;
}

bool LazyTensor::has_same_values(const LazyTensor& other) const {
  if (shape != other.shape) return false;
  const int64_t step = slab_rows(*this);
  for (int64_t first = 0; first < rows(); first += step) {
    const int64_t count = std::min(step, rows() - first);
    if (!read_rows(first, count).to(at::kFloat).equal(other.read_rows(first, count).to(at::kFloat)))
      return false;
  }
  return true;
}

}  // namespace peftrun
