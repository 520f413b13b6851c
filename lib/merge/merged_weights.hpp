#pragma once

#include <optional>
#include <string>
#include <vector>

#include "adapter/frozen_model.hpp"
#include "formats/safetensors.hpp"
#include "merge/merge_progress.hpp"
#include "merge/merge_target.hpp"
#include "merge/rounding.hpp"

namespace peftrun {

// A merged model's weight files. Every tensor's place in them is fixed first, so any number of processes can
// fill them.
class MergedWeights {
 public:
  // An unset `dtype` keeps the base's.
  MergedWeights(FrozenModel model, MergeTarget target, std::optional<at::ScalarType> dtype);

  const ModelSpec& spec() const { return model_.sources().spec; }
  int64_t bytes() const;

  // The index, and each file at its full size with its header.
  void create_files(const fs::path& folder) const;

  // Writes and syncs share number `index` of `shares`. Each tensor is computed by one thread, in slabs that
  // depend on its shape alone, so its bytes are always the same.
  Rounding write_share(const fs::path& folder, int index, int shares, int threads) const;

 private:
  struct Entry {
    TensorDescription tensor;      // As it is written, unless it is part of a fused one.
    std::string source;            // Its name in the PretrainedWeights.
    std::optional<Module> module;  // Unset for one of the checkpoint's other parts.
    bool is_transposed = false;
    std::optional<TensorDescription> fused;  // The tensor that it and its neighbours make up, if any.
    // Transposed, an expert's gate and up lie side by side: this is number `part` of so many `parts`.
    int64_t part = 0;
    int64_t parts = 1;
    size_t file = 0;
    int64_t offset = 0;
  };
  struct File {
    std::string name;
    std::string header;
    int64_t bytes = 0;
  };

  // Sets `entries_`, without their places.
  void list_tensors(std::optional<at::ScalarType> dtype);
  // Moves the experts' entries into the order of their fused tensors.
  void fuse_experts();
  LazyTensor original_of(const Entry& entry, const LazyTensor& source) const;
  Rounding write(const Entry& entry, const Descriptor& file, const fs::path& path,
                 MergeProgress& progress) const;

  FrozenModel model_;
  MergeTarget target_;
  std::vector<Entry> entries_;
  std::vector<File> files_;
};

}  // namespace peftrun
