#include "export/ggml_calls.hpp"

#include <ggml.h>
#include <gguf.h>

#include <algorithm>
#include <memory>

#include "core/error.hpp"
#include "core/units.hpp"

namespace peftrun::gguf {
namespace {

ggml_type type_named(const std::string& name) {
  for (int id = 0; id < GGML_TYPE_COUNT; ++id) {
    const char* const known = ggml_type_name(static_cast<ggml_type>(id));
    if (known != nullptr && name == known) return static_cast<ggml_type>(id);
  }
  throw RunError("this ggml has no type {}; build peftrun with a newer one", name);
}

struct ValueWriter {
  gguf_context* file;
  const char* key;

  void operator()(bool value) const { gguf_set_val_bool(file, key, value); }
  void operator()(uint32_t value) const { gguf_set_val_u32(file, key, value); }
  void operator()(float value) const { gguf_set_val_f32(file, key, value); }
  void operator()(const std::string& value) const { gguf_set_val_str(file, key, value.c_str()); }
  void operator()(const std::vector<int32_t>& values) const {
    gguf_set_arr_data(file, key, GGUF_TYPE_INT32, values.data(), values.size());
  }
  void operator()(const std::vector<float>& values) const {
    gguf_set_arr_data(file, key, GGUF_TYPE_FLOAT32, values.data(), values.size());
  }
  void operator()(const std::vector<bool>& values) const {
    const std::vector<int8_t> bytes(values.begin(), values.end());
    gguf_set_arr_data(file, key, GGUF_TYPE_BOOL, bytes.data(), bytes.size());
  }
  void operator()(const std::vector<std::string>& values) const {
    std::vector<const char*> texts(values.size());
    std::ranges::transform(values, texts.begin(), &std::string::c_str);
    gguf_set_arr_str(file, key, texts.data(), texts.size());
  }
};

}  // namespace

Layout lay_out(const Metadata& metadata, std::span<const TensorInfo> tensors) {
  const std::unique_ptr<gguf_context, decltype(&gguf_free)> file(gguf_init_empty(), gguf_free);
  for (const auto& [key, value] : metadata) std::visit(ValueWriter{file.get(), key.c_str()}, value);

  const std::unique_ptr<ggml_context, decltype(&ggml_free)> shapes(
      ggml_init({.mem_size = ggml_tensor_overhead() * (tensors.size() + 1), .no_alloc = true}), ggml_free);
  for (const TensorInfo& info : tensors) {
    const std::vector<int64_t> sizes(info.shape.rbegin(), info.shape.rend());
    ggml_tensor* const tensor =
        ggml_new_tensor(shapes.get(), type_named(info.type), static_cast<int>(sizes.size()), sizes.data());
    gguf_add_tensor(file.get(), ggml_set_name(tensor, info.name.c_str()));
  }

  Layout layout{.header = std::string(gguf_get_meta_size(file.get()), '\0')};
  gguf_get_meta_data(file.get(), layout.header.data());
  layout.bytes = std::ssize(layout.header);
  for (int64_t i = 0; i < std::ssize(tensors); ++i) {
    layout.offsets.push_back(
        static_cast<int64_t>(layout.header.size() + gguf_get_tensor_offset(file.get(), i)));
    layout.sizes.push_back(static_cast<int64_t>(gguf_get_tensor_size(file.get(), i)));
    layout.bytes = round_up(layout.offsets.back() + layout.sizes.back(), GGUF_DEFAULT_ALIGNMENT);
  }
  return layout;
}

int64_t block_size(const std::string& type) { return ggml_blck_size(type_named(type)); }

std::string quantize(const std::string& type, std::span<const float> values, int64_t columns) {
  const ggml_type id = type_named(type);
  const int64_t rows = std::ssize(values) / columns;
  std::string bytes(ggml_row_size(id, columns) * rows, '\0');
  ggml_quantize_chunk(id, values.data(), bytes.data(), 0, rows, columns, /*imatrix=*/nullptr);
  return bytes;
}

}  // namespace peftrun::gguf
