#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/files/files.hpp"
#include "device/compute.hpp"

namespace peftrun {

// A tensor in a file, read only on demand.
struct StoredTensor {
  std::shared_ptr<const InputFile> file;
  std::string name;
  std::string type_name;                // As safetensors spells it.
  std::optional<at::ScalarType> dtype;  // Unset for a type that peftrun cannot read.
  std::vector<int64_t> shape;
  int64_t offset = 0;  // Of the first element.
  int64_t bytes = 0;   // Of the tensor once it is read.
  // In elements. Empty for a row-major tensor: only then is it the `bytes` bytes from `offset` on.
  std::vector<int64_t> strides;

  // Throws InputError unless it is a floating-point tensor of this shape. `expectation` ends the message.
  void expect_floats(at::IntArrayRef expected, std::string_view expectation) const;
  // Both give a contiguous tensor.
  Tensor read() const;
  Tensor read_rows(int64_t first, int64_t count) const;

  // Views in the same file: some rows; one entry of the first dimension, without that dimension; a matrix's
  // transpose.
  StoredTensor rows(int64_t first, int64_t count) const;
  StoredTensor entry(int64_t index) const;
  StoredTensor transposed() const;
};

using StoredTensors = std::map<std::string, StoredTensor>;

// Tells sets of weights apart without reading them whole: a SHA-256 of every tensor's name, type and shape
// and of its first and last bytes. It does not depend on the files' format, or on how the tensors lie in
// them.
std::string fingerprint(const StoredTensors& tensors);

// "[7680, 4]".
std::string format_shape(at::IntArrayRef shape);

}  // namespace peftrun
