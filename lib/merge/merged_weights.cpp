#include "merge/merged_weights.hpp"

#include <ATen/Parallel.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <nlohmann/json.hpp>

#include "adapter/kinds.hpp"
#include "core/console/meter.hpp"
#include "core/random.hpp"
#include "model/weights/fused_experts.hpp"
#include "model/weights/stored_names.hpp"
#include "quant/packed_weight.hpp"

namespace peftrun {
namespace {

constexpr int64_t kFileBytes = 5'000'000'000;
constexpr const char* kIndexFile = "model.safetensors.index.json";
constexpr int kMostThreads = 8;  // More would only hold more tensors while they wait for the disk.

Descriptor open_for_writing(const fs::path& path) {
  Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (file.get() < 0) fail_to_write(path);
  return file;
}

// The same tensor, whose every read counts as progress.
LazyTensor reporting_reads(LazyTensor tensor, MergeProgress& progress) {
  tensor.read_rows = [read_rows = std::move(tensor.read_rows), &progress](int64_t first, int64_t count) {
    Tensor rows = read_rows(first, count);
    progress.advance(0);
    return rows;
  };
  return tensor;
}

}  // namespace

MergedWeights::MergedWeights(FrozenModel model, MergeTarget target, std::optional<at::ScalarType> dtype)
    : model_(std::move(model)), target_(target) {
  list_tensors(dtype);
  if (spec().family->expert_targets == ExpertTargets::kByParameter) fuse_experts();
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
    entries_.push_back({{name, type_of(name, base.other_parts), tensor.shape}, name});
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
      for (const Module& module : fused.modules) {
        Entry& entry = entries_.emplace_back(parts.at(fused.part_name(module)));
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

LazyTensor MergedWeights::source_of(const Entry& entry, const Codec* codec, MergeProgress& progress) const {
  if (!entry.module) return reporting_reads(model_.base().other_parts.at(entry.source), progress);
  LazyTensor source = reporting_reads(model_.sources().tensors.at(entry.source), progress);
  if (codec == &codecs::kDense || !model_.sources().quantizable.contains(entry.source)) return source;
  const WeightFormat format{.codec = codec, .rows = source.rows(), .columns = source.columns()};
  const Tensor bytes = at::empty({format.bytes()}, at::kByte);
  if (!codec->quantize(format, source.read_rows, bytes, {}))
    throw InputError("{} holds NaN or infinity; download the model again", source.origin);
  return LazyTensor::from(PackedWeight(format, bytes).dense({}));
}

RowTransform MergedWeights::transform_of(const Entry& entry, const LazyTensor& source,
                                         MergeProgress& progress) const {
  if (!entry.module || entry.source != entry.module->weight()) return {};
  const std::vector<LazyChange>& terms = model_.terms(*entry.module);
  if (target_.dora_norms == target_.weights || !model_.sources().quantizable.contains(entry.source) ||
      terms.empty() || !terms.front().has(Role::kMagnitude))
    return make_transform(*entry.module, source, terms);
  // DoRA's magnitudes were learned against the quantized rows' norms. Over the original rows' they would
  // rescale each row by its quantization error, even where nothing was learned.
  ensure(terms.size() == 1, "a merge is of one adapter");
  return [change = load(terms.front()), trained = source_of(entry, target_.dora_norms, progress)](
             const Tensor& rows, int64_t first) {
    return row_update(change, trained.read_rows(first, rows.size(0)).to(at::kFloat), first).apply(rows);
  };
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
  const LazyTensor source = source_of(entry, target_.weights, progress);
  const RowTransform transform = transform_of(entry, source, progress);
  const bool is_replaced = model_.is_replaced(name);
  const LazyTensor original = is_replaced ? original_of(entry, source) : source;
  const bool is_changed = transform || is_replaced;
  const uint64_t key = derive_key(0, name);

  Rounding rounding;
  int64_t offset = entry.offset;
  const auto append = [&](const Tensor& values) {
    write_all(file, {static_cast<const char*>(values.data_ptr()), values.nbytes()}, path, offset);
    offset += static_cast<int64_t>(values.nbytes());
    progress.advance(static_cast<int64_t>(values.nbytes()));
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

  at::set_num_threads(1);
  std::atomic<size_t> next = 0;
  const int worker_count = std::min(threads, kMostThreads);
  MergeProgress progress(worker_count);
  const auto work = [&] {
    Rounding sum;
    try {
      at::init_num_threads();
      for (size_t i = next++; i < mine.size(); i = next++)
        sum += write(*mine[i], descriptors[mine[i]->file], folder / files_[mine[i]->file].name, progress);
    } catch (...) {
      next = mine.size();
      progress.leave();
      throw;
    }
    progress.leave();
    return sum;
  };
  std::vector<std::future<Rounding>> workers(worker_count);
  for (auto& worker : workers) worker = std::async(std::launch::async, work);
  Meter meter;
  while (const std::optional<int64_t> written = progress.wait()) {
    meter.update([&] {  // The shares are of about one size, and this one stands for all.
      return Reading{"merging",
                     static_cast<double>(*written) / static_cast<double>(loads[index]),
                     {meter.byte_rate(*written * shares), memory_figure(peak_host_memory())}};
    });
  }
  Rounding total;
  for (auto& worker : workers) total += worker.get();
  at::set_num_threads(threads);
  for (size_t i = 0; i < files_.size(); ++i) {
    if (::fsync(descriptors[i].get()) != 0) fail_to_write(folder / files_[i].name);
  }
  return total;
}

}  // namespace peftrun
