#include "export/file_types.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "core/console/log.hpp"
#include "core/error.hpp"
#include "core/strings.hpp"
#include "export/export.hpp"

namespace peftrun::gguf {
namespace {

// The mixes are llama-quantize's, without its special cases for single models.
constexpr auto kFileTypes = std::to_array<FileType>({
    {"f32", 0, "f32"},
    {"f16", 1, "f16"},
    {"bf16", 32, "bf16"},
    {"q8_0", 7, "q8_0"},
    {"q6_k", 18, "q6_K"},
    {"q5_k_m", 17, "q5_K", "q6_K", "q6_K"},
    {"q5_0", 8, "q5_0", "q5_0", "q6_K"},
    {"q4_k_m", 15, "q4_K", "q6_K", "q6_K"},
    {"q4_0", 2, "q4_0", "q4_0", "q6_K"},
});

// K-quants have blocks of 256, and the others of 32.
std::string type_with_smaller_blocks(const std::string& type) {
  return type == "q4_K" ? "q5_0" : type == "q5_K" ? "q5_1" : type == "q6_K" ? "q8_0" : "f16";
}

}  // namespace

FileType FileType::named(const std::string& name) {
  const std::string wanted = lower_case(name);
  const auto* const found = std::ranges::find_if(
      kFileTypes, [&](const FileType& type) { return type.name == wanted || type.name == wanted + "_m"; });
  if (found == kFileTypes.end())
    throw InputError("--type: '{}' is not a type that export writes; use one of {}", name,
                     export_type_names());
  block_size(found->matrix);  // A build without ggml refuses before it downloads anything.
  return *found;
}

void FileType::assign(std::vector<FileTensor>& tensors) const {
  using Use = FileTensor::Use;
  std::map<std::string, int> widened;
  for (FileTensor& tensor : tensors) {
    const std::string wanted = tensor.use == Use::kFloat32           ? "f32"
                               : tensor.use == Use::kHead            ? head
                               : tensor.use == Use::kSensitiveMatrix ? sensitive_matrix
                                                                     : matrix;
    std::string& type = tensor.info.type = wanted;
    while (tensor.info.shape.back() % block_size(type) != 0) type = type_with_smaller_blocks(type);
    if (type != wanted) ++widened[fmt::format("{} in place of {}", type, wanted)];
  }
  for (const auto& [change, count] : widened)
    log::info("{} for {} of the tensors, whose rows are not a whole number of its blocks", change, count);
}

}  // namespace peftrun::gguf

std::string peftrun::export_type_names() {
  std::vector<std::string> names;
  names.reserve(gguf::kFileTypes.size());
  for (const gguf::FileType& type : gguf::kFileTypes) names.emplace_back(type.name);
  return join(names);
}
