#include "formats/torch_file.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/units.hpp"
#include "formats/byte_cursor.hpp"
#include "formats/pickle.hpp"
#include "formats/tensor_limits.hpp"
#include "formats/zip_archive.hpp"

namespace peftrun {
namespace {

using Kind = PickleValue::Kind;

constexpr std::string_view kRebuildTensor = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kRebuildParameter = "torch._utils._rebuild_parameter";
constexpr std::string_view kStreamMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr int64_t kStreamVersion = 1001;
constexpr size_t kMaxTensors = 200'000;
constexpr size_t kMaxStorageKeyBytes = 64;  // It is a number.

struct StorageType {
  std::string_view global;
  std::string_view name;  // As safetensors spells it.
  at::ScalarType dtype;

  int64_t element_bytes() const { return static_cast<int64_t>(c10::elementSize(dtype)); }
};

constexpr std::array<StorageType, 10> kStorageTypes{{{"torch.DoubleStorage", "F64", at::kDouble},
                                                     {"torch.FloatStorage", "F32", at::kFloat},
                                                     {"torch.BFloat16Storage", "BF16", at::kBFloat16},
                                                     {"torch.HalfStorage", "F16", at::kHalf},
                                                     {"torch.LongStorage", "I64", at::kLong},
                                                     {"torch.IntStorage", "I32", at::kInt},
                                                     {"torch.ShortStorage", "I16", at::kShort},
                                                     {"torch.CharStorage", "I8", at::kChar},
                                                     {"torch.ByteStorage", "U8", at::kByte},
                                                     {"torch.BoolStorage", "BOOL", at::kBool}}};

const StorageType* find_storage_type(std::string_view global) {
  const auto* type = std::ranges::find(kStorageTypes, global, &StorageType::global);
  return type == kStorageTypes.end() ? nullptr : type;
}

bool is_allowed(std::string_view global) {
  return global == kRebuildTensor || global == kRebuildParameter || find_storage_type(global) != nullptr;
}

// A tensor as the pickle describes it. Offsets and strides count elements.
struct View {
  std::string storage;
  const StorageType* type = nullptr;
  int64_t storage_size = 0;
  int64_t storage_offset = 0;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
};

using Views = std::map<std::string, View>;

class ViewReader {
 public:
  ViewReader(const InputFile& file, const std::string& name) : file_(file), name_(name) {}

  View read(const PickleValue& value) const {
    const bool is_parameter = value.kind == Kind::kCall && value.text == kRebuildParameter;
    const PickleValue& call = is_parameter ? item(*value.items[0], 0, Kind::kCall) : value;
    if (call.kind != Kind::kCall || call.text != kRebuildTensor) {
      throw InputError("{}: '{}' is not a tensor; save only a state_dict, which maps names to tensors",
                       file_.path().string(), name_);
    }
    // (storage, storage_offset, size, stride, requires_grad, backward_hooks[, metadata])
    const PickleValue& arguments = *call.items[0];
    // ("storage", type, key, device, size[, view_metadata])
    const PickleValue& storage = *item(arguments, 0, Kind::kPersistent).items[0];
    View view{.storage = item(storage, 2, Kind::kText).text,
              .type = find_storage_type(item(storage, 1, Kind::kGlobal).text),
              .storage_size = count(storage, 4),
              .storage_offset = count(arguments, 1),
              .shape = counts(item(arguments, 2, Kind::kSequence)),
              .strides = counts(item(arguments, 3, Kind::kSequence))};
    expect(item(storage, 0, Kind::kText).text == "storage" && view.type != nullptr &&
           view.shape.size() == view.strides.size() && view.storage.size() <= kMaxStorageKeyBytes);
    if ((arguments.items.size() > 6 && !arguments.items[6]->items.empty()) ||
        (storage.items.size() > 5 && storage.items[5]->kind != Kind::kNone)) {
      throw InputError(
          "{}: tensor '{}' is a negated view or a view of part of a storage; save a clone() of it",
          file_.path().string(), name_);
    }
    return view;
  }

 private:
  void expect(bool satisfied) const {
    if (!satisfied)
      throw damaged_file(file_, fmt::format("tensor '{}' has no valid storage, shape and strides", name_));
  }

  const PickleValue& item(const PickleValue& sequence, size_t index, Kind kind) const {
    expect(sequence.kind == Kind::kSequence && index < sequence.items.size() &&
           sequence.items[index]->kind == kind);
    return *sequence.items[index];
  }

  int64_t count(const PickleValue& sequence, size_t index) const {
    const int64_t value = item(sequence, index, Kind::kInteger).integer;
    expect(value >= 0 && value < kMaxCount);
    return value;
  }

  std::vector<int64_t> counts(const PickleValue& sequence) const {
    expect(sequence.items.size() <= kMaxDimensions);
    std::vector<int64_t> values(sequence.items.size());
    for (size_t i = 0; i < values.size(); ++i) values[i] = count(sequence, i);
    return values;
  }

  const InputFile& file_;
  const std::string& name_;
};

Views read_views(const InputFile& file, const PickleValue& root) {
  const auto no_state_dict = [&] {
    return InputError("{}: it does not map names to tensors; save only a state_dict", file.path().string());
  };
  if (root.kind != Kind::kDict) throw no_state_dict();
  if (root.items.size() > 2 * kMaxTensors) {
    throw InputError("{}: it has more than the limit of {} tensors; save them in several files",
                     file.path().string(), kMaxTensors);
  }
  Views views;
  for (size_t i = 0; i < root.items.size(); i += 2) {
    if (root.items[i]->kind != Kind::kText) throw no_state_dict();
    const std::string& name = root.items[i]->text;
    if (!views.emplace(name, ViewReader(file, name).read(*root.items[i + 1])).second) {
      throw damaged_file(file, fmt::format("it has tensor '{}' twice", name));
    }
  }
  return views;
}

bool is_row_major(const View& view) {
  int64_t stride = 1;
  for (size_t i = view.shape.size(); i-- > 0; stride *= view.shape[i]) {
    if (view.shape[i] > 1 && view.strides[i] != stride) return false;
  }
  return true;
}

StoredTensor place(const std::shared_ptr<const InputFile>& file, const std::string& name, const View& view,
                   FileRange storage) {
  const auto damaged = [&](std::string_view fault) {
    return damaged_file(*file,
                        fmt::format("tensor '{}' of shape {} {}", name, format_shape(view.shape), fault));
  };
  const int64_t element_bytes = view.type->element_bytes();
  if (view.storage_size * element_bytes != storage.bytes) {
    throw damaged(
        fmt::format("has a storage of {} bytes, not {}", storage.bytes, view.storage_size * element_bytes));
  }
  double elements = 1;  // Doubles cannot overflow to a small value, and are exact for the size of any file.
  auto last = static_cast<double>(view.storage_offset);
  for (size_t i = 0; i < view.shape.size(); ++i) {
    elements *= static_cast<double>(std::max<int64_t>(view.shape[i], 1));
    last += static_cast<double>(view.shape[i] - 1) * static_cast<double>(view.strides[i]);
  }
  if (elements >= static_cast<double>(kMaxCount)) throw damaged("is too large");

  StoredTensor tensor{.file = file,
                      .name = name,
                      .type_name = std::string(view.type->name),
                      .dtype = view.type->dtype,
                      .shape = view.shape,
                      .offset = storage.offset};
  if (std::ranges::count(view.shape, 0) > 0) return tensor;
  if (last >= static_cast<double>(view.storage_size)) throw damaged("reaches beyond its storage");
  tensor.offset += view.storage_offset * element_bytes;
  tensor.bytes = static_cast<int64_t>(elements) * element_bytes;
  // Strides of 0 repeat elements, so a small file could ask for any amount of memory.
  if (tensor.bytes > std::max(storage.bytes, 64 * kMiB)) throw damaged("is far larger than its storage");
  if (!is_row_major(view)) tensor.strides = view.strides;
  return tensor;
}

// A storage's range is under `prefix` and its key.
StoredTensors place_all(const std::shared_ptr<const InputFile>& file, const Views& views,
                        const std::map<std::string, FileRange>& ranges, const std::string& prefix) {
  StoredTensors tensors;
  for (const auto& [name, view] : views) {
    const auto storage = ranges.find(prefix + view.storage);
    if (storage == ranges.end())
      throw damaged_file(*file, fmt::format("it lacks the storage of tensor '{}'", name));
    tensors[name] = place(file, name, view, storage->second);
  }
  return tensors;
}

InputError not_little_endian(const InputFile& file) {
  return InputError(
      "{}: its byte order is big-endian or unknown; load it in Python and save it as safetensors",
      file.path().string());
}

bool says_little_endian(const PickleValue& system) {
  for (size_t i = 0; system.kind == Kind::kDict && i < system.items.size(); i += 2) {
    if (system.items[i]->text == "little_endian") return system.items[i + 1]->integer == 1;
  }
  return false;
}

// In the order of `keys`, each storage has its number of elements and then its data.
std::map<std::string, FileRange> find_storages(const InputFile& file, const Pickle& keys,
                                               const Views& views) {
  std::map<std::string, const StorageType*> types;
  for (const auto& [name, view] : views) types.emplace(view.storage, view.type);
  std::map<std::string, FileRange> ranges;
  ByteCursor cursor(file, keys.end(), file.size());
  for (const PickleValue* key : keys.root().items) {
    const auto type = types.find(key->text);
    if (type == types.end())
      throw damaged_file(file, fmt::format("no tensor uses its storage '{}'", key->text));
    const uint64_t size = cursor.number(8);
    if (std::cmp_greater_equal(size, kMaxCount)) {
      throw damaged_file(file, fmt::format("its storage '{}' claims {} elements", key->text, size));
    }
    const FileRange range{cursor.position(), static_cast<int64_t>(size) * type->second->element_bytes()};
    cursor.skip(range.bytes);
    ranges[key->text] = range;
  }
  return ranges;
}

}  // namespace

StoredTensors open_torch_zip(const std::shared_ptr<const InputFile>& file) {
  const std::map<std::string, FileRange> entries = list_zip_entries(*file);
  // All lies in one folder, named after the file as it was first saved.
  const std::string first = entries.empty() ? "" : entries.begin()->first;
  const std::string folder = first.substr(0, first.find('/') + 1);
  const auto index = entries.find(folder + "data.pkl");
  if (index == entries.end()) {
    throw InputError(
        "{}: it is a zip archive without data.pkl, so torch.save did not write it; unpack it, or "
        "download it again",
        file->path().string());
  }
  if (const auto order = entries.find(folder + "byteorder"); order != entries.end()) {
    const auto [offset, bytes] = order->second;
    if (file->read(offset, std::min<int64_t>(bytes, 16)) != "little") throw not_little_endian(*file);
  }
  const Pickle pickle(*file, index->second.offset, index->second.offset + index->second.bytes, is_allowed);
  return place_all(file, read_views(*file, pickle.root()), entries, folder + "data/");
}

StoredTensors open_torch_stream(const std::shared_ptr<const InputFile>& file) {
  constexpr int64_t kMagicWithin = 24;  // Its place depends on the protocol.
  if (ByteCursor(*file, 0, file->size()).bytes(kMagicWithin).find(kStreamMagic) == std::string_view::npos) {
    throw InputError("{}: it is a pickle that torch.save did not write; save the tensors as safetensors",
                     file->path().string());
  }
  const auto pickle_at = [&](int64_t begin) { return Pickle(*file, begin, file->size(), is_allowed); };
  const auto preamble_at = [&](int64_t begin) {
    constexpr int64_t kMostBytes = 4096;
    return Pickle(*file, begin, std::min(begin + kMostBytes, file->size()), is_allowed);
  };
  const Pickle version = preamble_at(preamble_at(0).end());
  if (version.root().integer != kStreamVersion)
    throw damaged_file(*file, "its layout has an unknown version");
  const Pickle system = preamble_at(version.end());
  if (!says_little_endian(system.root())) throw not_little_endian(*file);
  const Pickle content = pickle_at(system.end());
  const Views views = read_views(*file, content.root());
  return place_all(file, views, find_storages(*file, pickle_at(content.end()), views), "");
}

}  // namespace peftrun
