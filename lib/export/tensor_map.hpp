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
  int64_t heads = 0;              // With any, those rows make a matrix for each,
  bool transposes_heads = false;  // which the file may hold transposed.

  bool is_stacked() const { return modules.front().part == Module::Part::kExpert; }
  // From the shape of one module's tensor, after `rows` have been taken, to that in the file.
  std::vector<int64_t> shape_in_file(std::vector<int64_t> shape) const;
};

// Of all modules, in the order of a forward pass. A tied lm_head is among them.
std::vector<Destination> destinations_of(const ModelSpec& spec, const Hyperparameters& model);

// As float32, with those rows and columns. Either may be undefined.
LazyTensor rearranged(const LazyTensor& tensor, const Tensor& rows, const Tensor& columns);

}  // namespace peftrun::gguf
