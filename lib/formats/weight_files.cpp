#include "formats/weight_files.hpp"

#include <utility>

#include "core/error.hpp"
#include "core/json_fields.hpp"
#include "formats/byte_cursor.hpp"
#include "formats/safetensors.hpp"
#include "formats/torch_file.hpp"

namespace peftrun {
namespace {

StoredTensors open_indexed(const fs::path& index_path) {
  const JsonFields files = JsonFields::read(index_path).required(&JsonFields::object, "weight_map");
  std::map<fs::path, StoredTensors> opened;
  StoredTensors tensors;
  for (const std::string& name : files.keys()) {
    const std::string file_name = files.required(&JsonFields::text, name);
    const fs::path relative = fs::path(file_name).lexically_normal();
    if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") {
      throw files.error(
          name, fmt::format("names '{}', which is outside the model's folder; correct it", file_name));
    }
    if (!opened.contains(relative)) opened[relative] = open_weights(index_path.parent_path() / relative);
    auto tensor = opened[relative].extract(name);
    if (tensor.empty()) {
      throw files.error(
          name, fmt::format("names {}, which lacks that tensor; download the model again", file_name));
    }
    tensors.insert(std::move(tensor));
  }
  return tensors;
}

}  // namespace

StoredTensors open_weights(const fs::path& file) {
  // A safetensors file has 8 bytes of length, which may look like the start of either other kind, and then a
  // brace, which neither has there.
  constexpr int64_t kTellingBytes = 9;
  const auto input = std::make_shared<const InputFile>(file);
  const std::string start = read_start(*input, kTellingBytes);
  if (start.ends_with('{')) return open_safetensors(file);
  if (start.starts_with("PK\3\4")) return open_torch_zip(input);
  if (start.starts_with('\x80')) return open_torch_stream(input);
  throw InputError(
      "{}: it starts neither with a safetensors header nor as a file of torch.save; download it again",
      file.string());
}

StoredTensors open_model_weights(const fs::path& folder) {
  for (const std::string name : {"model.safetensors", "pytorch_model.bin"}) {
    const fs::path single = folder / name;
    const fs::path index = folder / (name + ".index.json");
    if (fs::exists(fs::symlink_status(single))) return open_weights(single);
    if (fs::exists(fs::symlink_status(index))) return open_indexed(index);
  }
  throw InputError(
      "{}: it has no model.safetensors or pytorch_model.bin, and no index of either; give a whole model's "
      "folder",
      folder.string());
}

}  // namespace peftrun
