#pragma once

#include <c10/util/accumulate.h>

#include <functional>
#include <string>
#include <vector>

#include "formats/stored_tensor.hpp"

namespace peftrun {

// A floating-point tensor on the host whose rows are read or computed on demand. A vector counts as one
// column, and a scalar as one row of that.
struct LazyTensor {
  std::string origin;  // For messages: "FILE: tensor 'NAME'".
  std::vector<int64_t> shape;
  at::ScalarType dtype = at::kFloat;
  std::function<Tensor(int64_t first, int64_t count)> read_rows;

  static LazyTensor from(const StoredTensor& stored);
  // The file is read in one piece, which is held until the last row has been asked for.
  static LazyTensor transpose_of(const StoredTensor& stored);
  // Of only these columns.
  static LazyTensor transpose_of(const StoredTensor& stored, int64_t first_column, int64_t columns);
  static LazyTensor from(const Tensor& values);
  static LazyTensor filled(const std::vector<int64_t>& shape, float value, at::ScalarType dtype = at::kFloat);

  int64_t rows() const { return shape.empty() ? 1 : shape.front(); }
  int64_t columns() const {
    return shape.empty() ? 1 : c10::multiply_integers(shape.begin() + 1, shape.end());
  }
  Tensor read() const { return read_rows(0, rows()); }

  // Calls `use` on consecutive runs of rows that fit a core's cache. The runs depend on the shape alone.
  void for_each_slab(const std::function<void(int64_t first, const Tensor& rows)>& use) const;

  // Cut to `total` rows, or with rows of zeros added.
  LazyTensor resized(int64_t total) const;

  // Whatever their types.
  bool has_same_values(const LazyTensor& other) const;
};

}  // namespace peftrun
