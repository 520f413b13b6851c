#include "core/error.hpp"
#include "export/ggml_calls.hpp"

namespace peftrun::gguf {
namespace {

[[noreturn]] void refuse_without_ggml() {
  throw InputError(
      "this peftrun was built without ggml, so it cannot export; build it with -DPEFTRUN_GGML=PREFIX, where "
      "llama.cpp is installed");
}

}  // namespace

Layout lay_out(const Metadata& /*metadata*/, std::span<const TensorInfo> /*tensors*/) {
  refuse_without_ggml();
}

int64_t block_size(const std::string& /*type*/) { refuse_without_ggml(); }

std::string quantize(const std::string& /*type*/, std::span<const float> /*values*/, int64_t /*columns*/) {
  refuse_without_ggml();
}

}  // namespace peftrun::gguf
