#include "device/allocator_options.hpp"

#include <filesystem>

#include "core/strings.hpp"

namespace peftrun {

AllocatorOptions AllocatorOptions::from_environment() {
  std::string text = environment_variable("PYTORCH_CUDA_ALLOC_CONF")
                         .value_or(environment_variable("PYTORCH_ALLOC_CONF").value_or(""));
  std::erase(text, ' ');
  const auto names = [&](const char* option) { return text.find(option) != std::string::npos; };
  AllocatorOptions options;
  if (names("expandable_segments")) options.expandable_segments = names("expandable_segments:True");
  if (names("backend:cudaMallocAsync")) options.expandable_segments = false;
  for (const char* option :
       {"max_split_size_mb", "roundup_power2_divisions", "garbage_collection_threshold"}) {
    if (names(option)) options.unplanned.emplace_back(option);
  }
  return options;
}

// On WSL the first mappings may succeed and later ones fail, so no trial would tell.
bool expects_expandable_segments() {
  std::error_code ignored;
  const bool is_wsl = std::filesystem::exists("/dev/dxg", ignored);
  return AllocatorOptions::from_environment().expandable_segments.value_or(!is_wsl);
}

}  // namespace peftrun
