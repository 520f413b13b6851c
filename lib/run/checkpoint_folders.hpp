#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/files/files.hpp"

namespace peftrun {

constexpr const char* kCheckpointsFolder = "checkpoints";
constexpr const char* kStateFile = "state.safetensors";

// The folders step-N under an output folder's checkpoints/. Each appears and disappears whole, and lists its
// files' checksums. The caller holds the output folder's lock.
class CheckpointFolders {
 public:
  explicit CheckpointFolders(const fs::path& output) : path_(output / kCheckpointsFolder) {}

  const fs::path& path() const { return path_; }
  fs::path folder(int64_t step) const { return path_ / ("step-" + std::to_string(step)); }
  std::vector<int64_t> steps() const;  // Newest first.
  int64_t bytes() const;               // Of all their files.

  // What is wrong with it, if anything. It reads every file, and throws RunError if it cannot.
  std::optional<std::string> damage(int64_t step) const;

  // `fill` writes the files into the folder that it is given.
  void write(int64_t step, const std::function<void(const fs::path&)>& fill) const;
  // Files that its checksums do not vouch for are moved to kept-from-step-N.
  void remove(int64_t step) const;
  // Renames it to damaged-step-N, where it is never read or removed.
  void set_aside(int64_t step) const;
  // What a killed process left of a save or a removal.
  void remove_leftovers() const;

 private:
  fs::path path_;
};

}  // namespace peftrun
