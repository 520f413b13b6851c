#pragma once

#include <initializer_list>
#include <optional>
#include <string>

#include "core/error.hpp"
#include "formats/stored_tensor.hpp"

namespace peftrun {

// Takes the tensors that lie beside one quantized weight.
struct Companions {
  StoredTensors& stored;
  StoredTensor weight;  // Its codes.

  // Takes the codes, which `stored` must have.
  static Companions of(StoredTensors& stored, const std::string& name);

  InputError error(const std::string& complaint) const;

  std::optional<StoredTensor> take_if_stored(const std::string& name) const;
  StoredTensor take(const std::string& name) const;
  // The type is spelled as in safetensors.
  StoredTensor take(const std::string& name, std::string_view type, const std::vector<int64_t>& shape) const;
  // A tensor of one positive, finite float.
  float take_factor(const std::string& name) const;

  // Throws unless the codes have one of these types and so many dimensions, none of them empty.
  void expect_codes(std::initializer_list<std::string_view> types, size_t dimensions) const;
};

// "model.layers.0.mlp.up_proj." for "model.layers.0.mlp.up_proj.weight".
std::string module_prefix(const std::string& name);

// Whether `stored` has this tensor, of this type.
bool is_stored_as(const StoredTensors& stored, const std::string& name, std::string_view type);

}  // namespace peftrun
