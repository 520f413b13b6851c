#include "merge/merged_weights.hpp"

#include <ATen/ops/cat.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/random.hpp"
#include "merge/merged_tensor.hpp"
#include "model/weights/fused_experts.hpp"
#include "model/weights/stored_names.hpp"

namespace peftrun {
namespace {

constexpr int64_t kFileBytes = 5'000'000'000;
constexpr const char* kIndexFile = "model.safetensors.index.json";

Descriptor open_for_writing(const fs::path& path) {
  Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (file.get() < 0) fail_to_write(path);
  return file;
}

}  // namespace

MergedWeights::MergedWeights(FrozenModel model, MergeTarget target, std::optional<at::ScalarType> dtype)
    : model_(std::move(model)), target_(target) {
  list_tensors(dtype);
  if (spec().family->expert_targets == ExpertTargets::kByParameter && !spec().family->stores_experts_apart)
    fuse_experts();
  std::vector<std::vector<TensorDescription>> by_file(1);
  int64_t filled = 0;
  for (Entry& entry : entries_) {
    const TensorDescription& whole = entry.fused ? *entry.fused : entry.tensor;
    const bool is_first_part = by_file.back().empty() || by_file.back().back().name != whole.name;
    if (is_first_part && filled > 0 && filled + whole.bytes() > kFileBytes) {
      by_file.emplace_back();
      filled = 0;
    }
    entry.file = by_file.size() - 1;
    entry.offset = filled;
    if (is_first_part) by_file.back().push_back(whole);
    filled += entry.tensor.bytes();
  }
  for (const std::vector<TensorDescription>& tensors : by_file) {
    files_.push_back({fmt::format("model-{:05}-of-{:05}.safetensors", files_.size() + 1, by_file.size()),
                      safetensors_header(tensors)});
  }
  for (Entry& entry : entries_) {
    entry.offset += std::ssize(files_[entry.file].header);
    files_[entry.file].bytes = entry.offset + entry.tensor.bytes();
  }
}

void MergedWeights::list_tensors(std::optional<at::ScalarType> dtype) {
  const PretrainedWeights& base = model_.base();
  // A tensor that is new, or was stored quantized, takes the type of the embedding, which never is.
  const at::ScalarType usual = base.weight(Module::embedding(base.spec)).dtype;
  const auto type_of = [&](const std::string& name, const std::map<std::string, LazyTensor>& originals) {
    return dtype.value_or(
        originals.contains(name) && !base.quantized.contains(name) ? originals.at(name).dtype : usual);
  };
  for (const Module& module : all_modules(spec())) {
    for (const std::string& name : {module.weight(), module.bias()}) {
      if (!model_.sources().tensors.contains(name)) continue;
      const bool is_transposed =
          name == module.weight() && is_stored_transposed(Role::kSaved, module, spec());
      std::vector<int64_t> shape = model_.sources().tensors.at(name).shape;
      if (is_transposed) std::ranges::reverse(shape);
      entries_.push_back(
          {{saved_path(spec(), name),
            module.keep_float32 ? base.tensors.at(name).dtype : type_of(name, base.tensors), shape},
           name,
           module,
           is_transposed});
    }
  }
  for (const auto& [name, tensor] : base.other_parts)
    entries_.push_back(
        {{name, tensor.dtype == at::kLong ? at::kLong : type_of(name, base.other_parts), tensor.shape},
         name});
}

void MergedWeights::fuse_experts() {
  std::map<std::string, Entry> parts;
  std::erase_if(entries_, [&](const Entry& entry) {
    return entry.module && entry.module->part == Module::Part::kExpert &&
           parts.emplace(entry.source, entry).second;
  });
  for (const auto& block : spec().blocks) {
    for (const FusedExperts& fused : fused_experts_of(*block, spec())) {
      const at::ScalarType dtype = parts.at(fused.part_name(fused.modules.front())).tensor.dtype;
      for (int64_t i = 0; i < std::ssize(fused.modules); ++i) {
        Entry& entry = entries_.emplace_back(parts.at(fused.part_name(fused.modules[i])));
        if (fused.is_transposed) entry.parts = fused.modules_per_expert();
        entry.part = i % entry.parts;
        entry.tensor.dtype = dtype;
        entry.is_transposed = fused.is_transposed;
        entry.fused = {saved_path(spec(), fused.name), dtype, fused.shape()};
      }
    }
  }
}

int64_t MergedWeights::bytes() const {
  int64_t total = 0;
  for (const Entry& entry : entries_) total += entry.tensor.bytes();
  return total;
}

void MergedWeights::create_files(const fs::path& folder) const {
  Json index{{"metadata", {{"total_size", bytes()}, {"written_by", "peftrun"}}}};
  for (const Entry& entry : entries_)
    index["weight_map"][entry.fused.value_or(entry.tensor).name] = files_[entry.file].name;
  StagedFile(folder / kIndexFile, index.dump(2) + "\n").commit();
  for (const File& file : files_) {
    const Descriptor descriptor = open_for_writing(folder / file.name);
    // Finds a full disk now, where the file system can tell.
    if (::fallocate(descriptor.get(), 0, 0, file.bytes) != 0 && errno != EOPNOTSUPP)
      fail_to_write(folder / file.name);
    write_all(descriptor, file.header, folder / file.name);
    if (::fsync(descriptor.get()) != 0) fail_to_write(folder / file.name);
  }
}

// What an adapter replaced is measured from this.
LazyTensor MergedWeights::original_of(const Entry& entry, const LazyTensor& source) const {
  const PretrainedWeights& base = model_.base();
  if (entry.source == entry.module->weight()) return base.weight(*entry.module).resized(source.rows());
  return base.tensors.contains(entry.source) ? base.tensors.at(entry.source)
                                             : LazyTensor::filled(source.shape, 0);
}

Rounding MergedWeights::write(const Entry& entry, const Descriptor& file, const fs::path& path,
                              MergeProgress& progress) const {
  const std::string& name = entry.source;
  const MergedTensor merged =
      entry.module ? MergedTensor::open(model_, target_, *entry.module, name, progress)
                   : MergedTensor{reporting_reads(model_.base().other_parts.at(name), progress)};
  const LazyTensor& source = merged.source;
  const RowTransform& transform = merged.transform;
  const bool is_replaced = model_.is_replaced(name);
  const LazyTensor original = is_replaced ? original_of(entry, source) : source;
  const bool is_changed = transform || is_replaced;
  const uint64_t key = derive_key(0, name);

  Rounding rounding;
  int64_t offset = entry.offset;
  const auto append = [&](const Tensor& values) {
    const auto bytes = static_cast<int64_t>(values.nbytes());
    const int64_t runs = entry.parts > 1 ? values.size(0) : 1;
    const int64_t run = bytes / runs;
    for (int64_t i = 0; i < runs; ++i) {
      write_all(file, {static_cast<const char*>(values.data_ptr()) + i * run, static_cast<size_t>(run)}, path,
                offset - entry.part * bytes + (i * entry.parts + entry.part) * run);
    }
    offset += bytes;
    progress.advance(bytes);
  };
  std::vector<Tensor> columns;
  source.for_each_slab([&](int64_t first, const Tensor& rows) {
    Tensor stored = rows;
    if (is_changed || rows.scalar_type() != entry.tensor.dtype) {
      const Tensor before = rows.to(at::kFloat);
      const Tensor exact = transform ? transform(before, first) : before;
      stored = is_changed ? round_stochastically(exact, entry.tensor.dtype, key, first * source.columns())
                          : exact.to(entry.tensor.dtype);
      stored = stored.contiguous();
      const Rounding slab =
          Rounding::measure(exact.sub(is_replaced ? original.read_rows(first, rows.size(0)) : before),
                            stored.to(at::kFloat, false, /*copy=*/true).sub_(exact));
      // A tower may store infinity, as the bound of a clamp.
      if (entry.module ? !std::isfinite(slab.squared_error) : !stored.isfinite().equal(exact.isfinite())) {
        throw InputError("merged tensor '{}' is not finite in {}; check the base, or use a wider --dtype",
                         name, dtype_name(entry.tensor.dtype));
      }
      if (is_changed) rounding += slab;
    }
    if (entry.is_transposed) {
      columns.push_back(stored.t());
    } else {
      append(stored);
    }
  });
  if (entry.is_transposed) append(at::cat(columns, 1).contiguous());
  ensure(offset == entry.offset + entry.tensor.bytes(), "a merged tensor fills its place");
  ::sync_file_range(file.get(), entry.offset, entry.tensor.bytes(),
                    SYNC_FILE_RANGE_WRITE);  // The disk starts now.
  return rounding;
}

Rounding MergedWeights::write_share(const fs::path& folder, int index, int shares, int threads) const {
  // Largest first, each to the share with the least so far.
  std::vector<const Entry*> mine;
  std::vector<Entry> by_size = entries_;
  std::ranges::stable_sort(by_size, std::greater(), [](const Entry& entry) { return entry.tensor.bytes(); });
  std::vector<int64_t> loads(shares);
  for (const Entry& entry : by_size) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += entry.tensor.bytes();
    if (lightest - loads.begin() == index) mine.push_back(&entry);
  }
  std::vector<Descriptor> descriptors;
  descriptors.reserve(files_.size());
  for (const File& file : files_) descriptors.push_back(open_for_writing(folder / file.name));

  std::vector<Rounding> roundings(mine.size());
  // The shares are of about one size, and this one stands for all.
  write_on_threads(
      {"merging", mine.size(), loads[index], shares}, threads, [&](size_t i, MergeProgress& progress) {
        roundings[i] =
            write(*mine[i], descriptors[mine[i]->file], folder / files_[mine[i]->file].name, progress);
      });
  Rounding total;
  for (const Rounding& rounding : roundings) total += rounding;
  for (size_t i = 0; i < files_.size(); ++i) {
    if (::fsync(descriptors[i].get()) != 0) fail_to_write(folder / files_[i].name);
  }
  return total;
}

}  // namespace peftrun
