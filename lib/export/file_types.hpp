#pragma once

#include <string>
#include <vector>

#include "export/gguf_file.hpp"

namespace peftrun::gguf {

// A value of --type: ggml's type for each use of a tensor.
struct FileType {
  std::string_view name;
  uint32_t id = 0;  // llama_ftype
  const char* matrix = "";
  const char* sensitive_matrix = matrix;
  const char* head = matrix;

  // In any case of letters. Throws InputError.
  static FileType named(const std::string& name);

  // Sets the tensors' types. Where a row is not a whole number of blocks, it takes a wider type and says so.
  void assign(std::vector<FileTensor>& tensors) const;
};

}  // namespace peftrun::gguf
