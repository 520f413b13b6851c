#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <variant>
#include <vector>

// All that is taken from ggml's library. A type is given by ggml's name for it, such as "q4_K".
namespace peftrun::gguf {

using Value = std::variant<bool, uint32_t, float, std::string, std::vector<std::string>, std::vector<int32_t>,
                           std::vector<float>, std::vector<bool>>;
using Metadata = std::map<std::string, Value>;

struct TensorInfo {
  std::string name;
  std::vector<int64_t> shape;  // In torch's order, which is the reverse of ggml's.
  std::string type;
};

struct Layout {
  std::string header;
  std::vector<int64_t> offsets;  // Of each tensor in the file.
  std::vector<int64_t> sizes;
  int64_t bytes = 0;
};

Layout lay_out(const Metadata& metadata, std::span<const TensorInfo> tensors);

// A row must hold whole blocks of so many values. Throws InputError in a build without ggml.
int64_t block_size(const std::string& type);

// `values` are whole rows, and finite.
std::string quantize(const std::string& type, std::span<const float> values, int64_t columns);

}  // namespace peftrun::gguf
