#include "quant/importers/companions.hpp"

#include <fmt/ranges.h>

#include <cmath>

#include "core/strings.hpp"

namespace peftrun {

Companions Companions::of(StoredTensors& stored, const std::string& name) {
  return {stored, stored.extract(name).mapped()};
}

InputError Companions::error(const std::string& complaint) const {
  return InputError("{}: quantized tensor '{}' {}; download the model again, or use its original weights",
                    weight.file->path().string(), weight.name, complaint);
}

std::optional<StoredTensor> Companions::take_if_stored(const std::string& name) const {
  const auto found = stored.extract(name);
  return found.empty() ? std::nullopt : std::optional(found.mapped());
}

StoredTensor Companions::take(const std::string& name) const {
  if (const auto tensor = take_if_stored(name)) return *tensor;
  throw error(fmt::format("lacks its '{}'", name));
}

StoredTensor Companions::take(const std::string& name, std::string_view type,
                              const std::vector<int64_t>& shape) const {
  StoredTensor tensor = take(name);
  if (tensor.type_name != type || tensor.shape != shape) {
    throw error(fmt::format("has a '{}' of {} {}, not {} {}", name, tensor.type_name,
                            format_shape(tensor.shape), type, format_shape(shape)));
  }
  return tensor;
}

float Companions::take_factor(const std::string& name) const {
  const StoredTensor tensor = take(name);
  if (!is_one_of(tensor.type_name, {"F32", "BF16", "F16"}) || c10::multiply_integers(tensor.shape) != 1) {
    throw error(fmt::format("has a '{}' of {} {}, not one float", name, tensor.type_name,
                            format_shape(tensor.shape)));
  }
  const auto factor = tensor.read().item<float>();
  if (!std::isfinite(factor) || factor <= 0) throw error(fmt::format("has a '{}' of {}", name, factor));
  return factor;
}

void Companions::expect_codes(std::initializer_list<std::string_view> types, size_t dimensions) const {
  if (is_one_of(weight.type_name, types) && weight.shape.size() == dimensions && weight.bytes > 0) return;
  throw error(fmt::format("is {} {}, not {} in {} dimensions", weight.type_name, format_shape(weight.shape),
                          fmt::join(types, " or "), dimensions));
}

std::string module_prefix(const std::string& name) { return name.substr(0, name.rfind('.') + 1); }

bool is_stored_as(const StoredTensors& stored, const std::string& name, std::string_view type) {
  const auto found = stored.find(name);
  return found != stored.end() && found->second.type_name == type;
}

}  // namespace peftrun
