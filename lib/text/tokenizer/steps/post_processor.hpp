#pragma once

#include <cstdint>
#include <vector>

#include "text/tokenizer/definition.hpp"

namespace peftrun::text {

// The ids that go around a single text. Post-processors can also trim offsets, which peftrun never wants.
struct PostProcessor {
  std::vector<int32_t> before;
  std::vector<int32_t> after;

  static PostProcessor read(const JsonFields& definition, int32_t vocabulary_size);
};

}  // namespace peftrun::text
