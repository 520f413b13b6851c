#pragma once

#include <optional>
#include <string>
#include <vector>

#include "adapter/adapted_model.hpp"
#include "formats/safetensors.hpp"
#include "merge/headway.hpp"
#include "quant/weight_format.hpp"

namespace peftrun {

// Sums of squares over the tensors that changed.
struct Rounding {
  double squared_update = 0;
  double squared_error = 0;

  void operator+=(const Rounding& other) {
    squared_update += other.squared_update;
    squared_error += other.squared_error;
  }
};

// A merged model's weight files. Every tensor's place in them is fixed first, so any number of processes can
// fill them.
class MergedWeights {
 public:
  // `encoding` is the quantization that the base's linear weights pass through first. An unset `dtype` keeps
  // the base's.
  MergedWeights(AdaptedModel model, WeightEncoding encoding, std::optional<at::ScalarType> dtype);

  const ModelSpec& spec() const { return model_.sources().spec; }
  int64_t bytes() const;

  // The index, and each file at its full size with its header.
  void create_files(const fs::path& folder) const;

  // Writes and syncs share number `index` of `shares`. Each tensor is computed by one thread, in slabs that
  // depend on its shape alone, so its bytes are always the same.
  Rounding write_share(const fs::path& folder, int index, int shares, int threads) const;

 private:
  struct Entry {
    TensorDescription tensor;      // As it is written.
    std::string source;            // Its name in the Checkpoint.
    std::optional<Module> module;  // Unset for one of the checkpoint's other parts.
    bool is_transposed = false;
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
  LazyTensor original_of(const Entry& entry, const LazyTensor& source) const;
  LazyTensor source_of(const Entry& entry, Headway& headway) const;
  Rounding write(const Entry& entry, const Descriptor& file, const fs::path& path, Headway& headway) const;

  AdaptedModel model_;
  WeightEncoding encoding_;
  std::vector<Entry> entries_;
  std::vector<File> files_;
};

}  // namespace peftrun
