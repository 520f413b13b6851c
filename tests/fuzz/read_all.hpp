#pragma once

#include "core/error.hpp"
#include "core/units.hpp"
#include "formats/stored_tensor.hpp"

namespace peftrun {

// What a reader has accepted must be readable: a refusal here is a finding.
inline void read_all(const StoredTensors& tensors) {
  try {
    for (const auto& [name, tensor] : tensors) {
      if (!tensor.dtype || tensor.bytes > kMiB) continue;
      ensure(std::cmp_equal(tensor.read().nbytes(), tensor.bytes), "a tensor has the size that it claims");
      if (!tensor.shape.empty() && tensor.shape[0] > 1) tensor.read_rows(1, 1);
    }
  } catch (const InputError& error) {
    throw std::logic_error(error.what());
  }
}

}  // namespace peftrun
