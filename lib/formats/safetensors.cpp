#include "formats/safetensors.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json.hpp"
#include "core/units.hpp"
#include "formats/byte_cursor.hpp"
#include "formats/tensor_limits.hpp"

namespace peftrun {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

struct TypeName {
  std::string_view name;
  at::ScalarType dtype;
};

// The 8-bit floats are read as bytes: they are codes, which mean nothing without their scales.
constexpr std::array<TypeName, 12> kTypes{{{"F64", at::kDouble},
                                           {"F32", at::kFloat},
                                           {"BF16", at::kBFloat16},
                                           {"F16", at::kHalf},
                                           {"I64", at::kLong},
                                           {"I32", at::kInt},
                                           {"I16", at::kShort},
                                           {"I8", at::kChar},
                                           {"U8", at::kByte},
                                           {"F8_E4M3", at::kByte},
                                           {"F8_E8M0", at::kByte},
                                           {"BOOL", at::kBool}}};

std::string read_header(const InputFile& file) {
  const std::string start = read_start(file, kLengthBytes + 1);
  uint64_t length = 0;
  file.read(0, &length, kLengthBytes);
  if (start.back() != '{') {
    throw InputError("{}: it does not start with a safetensors header; download it again",
                     file.path().string());
  }
  if (length > kMaxHeaderBytes) {
    throw damaged_file(file, fmt::format("its safetensors header claims {} bytes, more than the limit of {}",
                                         length, kMaxHeaderBytes));
  }
  return file.read(kLengthBytes, static_cast<int64_t>(length));
}

bool is_sizes(const Json& list) {
  return list.is_array() && list.size() <= kMaxDimensions && std::ranges::all_of(list, [](const Json& size) {
           return size.is_number_unsigned() && size.get<uint64_t>() < (uint64_t{1} << 60U);
         });
}

StoredTensor describe(const std::shared_ptr<const InputFile>& file, const std::string& name,
                      const Json& entry, int64_t data_start) {
  const auto damaged = [&](std::string_view fault) {
    return InputError("{}: tensor '{}' {}; the file is damaged, so download it again", file->path().string(),
                      name, fault);
  };
  const Json missing;
  const auto field = [&](const char* key) -> const Json& {
    return entry.contains(key) ? entry[key] : missing;
  };
  const Json& type = field("dtype");
  const Json& shape = field("shape");
  const Json& range = field("data_offsets");
  if (!type.is_string() || !is_sizes(shape) || !is_sizes(range) || range.size() != 2 || range[0] > range[1]) {
    throw damaged("has no valid dtype, shape and data_offsets");
  }
  StoredTensor tensor{.file = file,
                      .name = name,
                      .type_name = type.get<std::string>(),
                      .shape = shape.get<std::vector<int64_t>>(),
                      .offset = data_start + range[0].get<int64_t>(),
                      .bytes = range[1].get<int64_t>() - range[0].get<int64_t>()};
  if (tensor.offset + tensor.bytes > file->size()) {
    throw InputError(
        "{}: tensor '{}' ends at byte {}, but the file has {}; it was cut off, so download it again",
        file->path().string(), name, tensor.offset + tensor.bytes, file->size());
  }
  const auto* known = std::ranges::find(kTypes, tensor.type_name, &TypeName::name);
  if (known == kTypes.end()) return tensor;
  tensor.dtype = known->dtype;
  double elements = 1;  // A double cannot overflow to a small value.
  for (const int64_t size : tensor.shape) elements *= static_cast<double>(std::max<int64_t>(size, 1));
  if (elements >= static_cast<double>(kMaxCount) ||
      TensorDescription{name, known->dtype, tensor.shape}.bytes() != tensor.bytes) {
    throw damaged(fmt::format("of shape {} has {} bytes", format_shape(tensor.shape), tensor.bytes));
  }
  return tensor;
}

// The format forbids it. It would give wrong weights, and let a small file ask for any amount of memory.
void check_no_overlap(const StoredTensors& tensors) {
  std::vector<const StoredTensor*> in_order;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.bytes > 0) in_order.push_back(&tensor);
  }
  std::ranges::stable_sort(in_order, {}, &StoredTensor::offset);
  for (size_t i = 1; i < in_order.size(); ++i) {
    const StoredTensor& before = *in_order[i - 1];
    if (before.offset + before.bytes <= in_order[i]->offset) continue;
    throw damaged_file(*before.file,
                       fmt::format("tensors '{}' and '{}' overlap", before.name, in_order[i]->name));
  }
}

}  // namespace

StoredTensors open_safetensors(const fs::path& path) {
  const auto file = std::make_shared<const InputFile>(path);
  const std::string text = read_header(*file);
  const Json header = parse_json(text, path.string());
  StoredTensors tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") tensors[name] = describe(file, name, entry, kLengthBytes + std::ssize(text));
  }
  check_no_overlap(tensors);
  return tensors;
}

int64_t TensorDescription::bytes() const {
  return c10::multiply_integers(shape) * static_cast<int64_t>(c10::elementSize(dtype));
}

std::string safetensors_header(const std::vector<TensorDescription>& tensors) {
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  int64_t offset = 0;
  for (const TensorDescription& tensor : tensors) {
    const auto* type = std::ranges::find(kTypes, tensor.dtype, &TypeName::dtype);
    ensure(type != kTypes.end(), "a saved tensor has a safetensors type");
    header[tensor.name] = {
        {"dtype", type->name}, {"shape", tensor.shape}, {"data_offsets", {offset, offset + tensor.bytes()}}};
    offset += tensor.bytes();
  }
  std::string text = header.dump();
  // Spaces align the data, for readers that map the file.
  text.resize(round_up(std::ssize(text), kLengthBytes), ' ');
  const auto length = std::bit_cast<std::array<char, kLengthBytes>>(uint64_t{text.size()});
  return std::string(length.data(), length.size()) + text;
}

StagedFile stage_safetensors(const fs::path& path, const std::map<std::string, Tensor>& tensors) {
  std::vector<TensorDescription> descriptions;
  std::vector<Tensor> on_host;
  for (const auto& [name, tensor] : tensors) {
    descriptions.push_back({name, tensor.scalar_type(), tensor.sizes().vec()});
    on_host.push_back(tensor.detach().cpu().contiguous());
  }
  const std::string header = safetensors_header(descriptions);
  std::vector<std::string_view> pieces{header};
  for (const Tensor& tensor : on_host)
    pieces.emplace_back(static_cast<const char*>(tensor.data_ptr()), tensor.nbytes());
  return {path, pieces};
}

}  // namespace peftrun
