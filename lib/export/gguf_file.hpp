#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/files/files.hpp"
#include "export/ggml_calls.hpp"
#include "formats/lazy_tensor.hpp"
#include "merge/merge_progress.hpp"

namespace peftrun::gguf {

struct FileTensor {
  // What decides how many bits it gets.
  enum class Use { kFloat32, kMatrix, kSensitiveMatrix, kHead };

  TensorInfo info;
  Use use = Use::kFloat32;
  bool is_changed = false;  // By an adapter, so it is rounded to 16 bits stochastically, as in a merge.
  // Equal runs of its rows: one, or one for each expert. A part is opened only while it is written.
  std::vector<std::function<LazyTensor(MergeProgress&)>> parts;
};

// A file that is streamed to its folder, and gets its name only on commit(). Throws RunError.
class StagedGguf {
 public:
  // Throws InputError, before any tensor is read, if the disk lacks the room, and later if one is not finite.
  StagedGguf(const fs::path& path, const Metadata& metadata, const std::vector<FileTensor>& tensors,
             int threads);

  int64_t bytes() const { return bytes_; }
  void commit();

 private:
  struct TemporaryName {
    fs::path path;
    ~TemporaryName();
  };

  void create();

  fs::path path_;
  TemporaryName temporary_;
  Descriptor file_;
  bool is_nameless_ = true;
  int64_t bytes_ = 0;
};

}  // namespace peftrun::gguf
