#include "export/gguf_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.hpp"
#include "core/files/folders.hpp"
#include "core/random.hpp"
#include "core/units.hpp"
#include "merge/rounding.hpp"

namespace peftrun::gguf {
namespace {

// Blocks store their scales as float16, so no type but float32 and bfloat16 can be trusted beyond its range.
void check_range(const Tensor& values, const TensorInfo& info) {
  constexpr float kLargestHalf = 65504;
  const auto largest = values.abs().max().item<float>();
  if (!std::isfinite(largest))
    throw InputError("tensor '{}' holds NaN or infinity; check the base and the adapter", info.name);
  if (largest > kLargestHalf && info.type != "f32" && info.type != "bf16")
    throw InputError("tensor '{}' holds {}, which is too large for {}; use --type bf16", info.name, largest,
                     info.type);
}

// `key` and `first_element` fix the draws of stochastic rounding.
std::string encode_rows(const FileTensor& tensor, const Tensor& rows, uint64_t key, int64_t first_element) {
  const std::string& type = tensor.info.type;
  Tensor values = rows.to(at::kFloat).contiguous();
  check_range(values, tensor.info);
  if (block_size(type) > 1)
    return quantize(type, {values.data_ptr<float>(), static_cast<size_t>(values.numel())}, values.size(-1));
  const at::ScalarType dtype = type == "f32" ? at::kFloat : type == "f16" ? at::kHalf : at::kBFloat16;
  values = tensor.is_changed ? round_stochastically(values, dtype, key, first_element) : values.to(dtype);
  return {static_cast<const char*>(values.data_ptr()), values.nbytes()};
}

void check_room(const fs::path& path, int64_t bytes) {
  std::error_code unknown;
  const fs::space_info space = fs::space(nearest_existing(path.parent_path()), unknown);
  // Some network file systems report no size at all.
  if (unknown || space.capacity == 0 || std::cmp_greater_equal(space.available, bytes)) return;
  throw InputError("{}: it will take {}, but its disk has {} free; make room, or choose a smaller --type",
                   path.string(), format_bytes(bytes), format_bytes(static_cast<int64_t>(space.available)));
}

}  // namespace

StagedGguf::StagedGguf(const fs::path& path, const Metadata& metadata, const std::vector<FileTensor>& tensors,
                       int threads)
    : path_(fs::absolute(path)) {
  std::vector<TensorInfo> infos(tensors.size());
  std::ranges::transform(tensors, infos.begin(), &FileTensor::info);
  const Layout layout = lay_out(metadata, infos);
  bytes_ = layout.bytes;
  check_room(path_, bytes_);
  create();
  write_all(file_, layout.header, path_);

  struct Task {
    size_t tensor;
    size_t part;
    int64_t bytes;
  };
  std::vector<Task> tasks;
  for (size_t i = 0; i < tensors.size(); ++i) {
    for (size_t part = 0; part < tensors[i].parts.size(); ++part)
      tasks.push_back({i, part, layout.sizes[i] / std::ssize(tensors[i].parts)});
  }
  std::ranges::stable_sort(tasks, std::greater(), &Task::bytes);  // So that the threads end together.
  write_on_threads({"exporting", tasks.size(), bytes_}, threads, [&](size_t index, MergeProgress& progress) {
    const Task& task = tasks[index];
    const FileTensor& tensor = tensors[task.tensor];
    const LazyTensor part = tensor.parts[task.part](progress);
    const uint64_t key = derive_key(task.part, tensor.info.name);
    const int64_t start = layout.offsets[task.tensor] + static_cast<int64_t>(task.part) * task.bytes;
    int64_t written = 0;
    part.for_each_slab([&](int64_t first, const Tensor& rows) {
      const std::string encoded = encode_rows(tensor, rows, key, first * part.columns());
      write_all(file_, encoded, path_, start + written);
      written += std::ssize(encoded);
      progress.advance(std::ssize(encoded));
    });
    ensure(written == task.bytes, "an exported tensor fills its place");
    ::sync_file_range(file_.get(), start, written, SYNC_FILE_RANGE_WRITE);  // The disk starts now.
  });
  if (::fsync(file_.get()) != 0) fail_to_write(path_);
}

// Where the file system allows, the file has no name yet, so that a killed export leaves nothing.
void StagedGguf::create() {
  const fs::path folder = path_.parent_path();
  fs::create_directories(folder);
  temporary_.path = folder / fmt::format(".export.{}.peftrun-partial", ::getpid());
  file_ = Descriptor(::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
  is_nameless_ = file_.get() >= 0;
  if (!is_nameless_)
    file_ = Descriptor(::open(temporary_.path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (file_.get() < 0 || ::ftruncate(file_.get(), bytes_) != 0) fail_to_write(path_);
  // Finds a quota now, where the file system can tell.
  if (::fallocate(file_.get(), 0, 0, bytes_) != 0 && errno != EOPNOTSUPP) fail_to_write(path_);
}

void StagedGguf::commit() {
  const std::string self = fmt::format("/proc/self/fd/{}", file_.get());
  if (is_nameless_) {
    ::unlink(temporary_.path.c_str());
    if (::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, temporary_.path.c_str(), AT_SYMLINK_FOLLOW) != 0)
      fail_to_write(path_);
  }
  if (::rename(temporary_.path.c_str(), path_.c_str()) != 0) fail_to_write(path_);
  sync_folder(path_.parent_path());
}

StagedGguf::TemporaryName::~TemporaryName() {
  if (!path.empty()) ::unlink(path.c_str());
}

}  // namespace peftrun::gguf
