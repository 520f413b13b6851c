#pragma once

#include <set>

#include "core/files/files.hpp"
#include "generate/request.hpp"
#include "generate/sampling.hpp"

namespace peftrun {

struct GenerationConfig {
  Sampling sampling;
  std::set<int32_t> stop_tokens;

  // From the folder's generation_config.json, or else its config.json. Warns of settings there that are not
  // applied. Throws InputError.
  static GenerationConfig read(const fs::path& model_folder, const SamplingRequest& request);
  static std::set<int32_t> read_stop_tokens(const fs::path& model_folder);
};

}  // namespace peftrun
