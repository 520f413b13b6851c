#pragma once

#include <optional>
#include <string>
#include <vector>

#include "adapter/peft/stored_adapter.hpp"

namespace peftrun {

struct InspectionRequest {
  std::string adapter;
  std::optional<std::string> base;
  std::optional<std::string> repair;  // The folder for a clean copy.
  std::vector<std::string> settings;  // For that copy.
};

// Finds or downloads the adapter, and checks it against any base. After a repair, the result is the copy.
StoredAdapter inspect_adapter(const InspectionRequest& request);

}  // namespace peftrun
