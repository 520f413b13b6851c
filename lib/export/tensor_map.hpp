#pragma once

#include <string>
#include <vector>

#include "export/hyperparameters.hpp"
#include "formats/lazy_tensor.hpp"

namespace peftrun::gguf {

// Where a module's values go in llama.cpp's model.
struct Destination {
  std::string name;  // "blk.3.attn_q". A Module::Kind::kTensor's is whole, as its path is.
  Modules modules;   // One, or one of each expert, stacked.
  // The module's rows and columns that it takes, in order. Undefined for all as they are.
  Tensor rows;
  Tensor columns;
  Tensor row_factors;               // Float32, for each row that it takes or one for all. May be undefined.
  std::vector<int64_t> file_shape;  // Empty if it follows from the module's.
  bool is_whole_name = false;       // No ".weight" follows.
  int64_t transposed_heads = 0;     // With any, the rows make a matrix for each, which is transposed.

  bool is_stacked() const { return modules.front().part == Module::Part::kExpert; }
  // From the shape of one module's tensor, after `rows` have been taken, to that in the file.
  std::vector<int64_t> shape_in_file(std::vector<int64_t> shape) const;
};

// Of all modules, in the order of a forward pass. A tied lm_head is among them.
std::vector<Destination> destinations_of(const ModelSpec& spec, const Hyperparameters& model);

// As float32, with those rows and columns. Either may be undefined.
LazyTensor rearranged(const LazyTensor& tensor, const Tensor& rows, const Tensor& columns);

// Times a Destination's row_factors.
LazyTensor with_row_factors(LazyTensor tensor, const Tensor& factors);

}  // namespace peftrun::gguf
