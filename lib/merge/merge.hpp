#pragma once

#include <optional>
#include <string>

#include "adapter/peft/stored_adapter.hpp"
#include "comm/world.hpp"
#include "config/values/devices.hpp"
#include "hub/hub.hpp"
#include "merge/merge_target.hpp"

namespace peftrun {

struct MergeRequest {
  std::string adapter;              // A folder or a hub id, as is the base.
  std::optional<std::string> base;  // Unset: the one that the adapter names.
  std::string output;
  Onto onto = Onto::kAuto;
  Precision dtype = Precision::kAuto;  // The base's.
  bool overwrite = false;
  bool is_part_of_run = false;  // It is output.merged, under that run's lock.
};

// The config of the model `name`. If that is the hub model that the adapter names, it is at the adapter's
// commit.
Location base_of(const StoredAdapter& adapter, const std::string& name, Hub& hub);

// Writes the adapter and its base as one plain Hugging Face folder, and returns a summary. It streams on the
// CPU, adds in float32 and rounds once. The ranks on the root's host share the work, and the bytes do not
// depend on their number. All ranks must call it.
std::string merge_adapter(const MergeRequest& request, int threads, World& world);

}  // namespace peftrun
