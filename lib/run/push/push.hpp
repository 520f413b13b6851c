#pragma once

#include <string>

namespace peftrun {

struct PushRequest {
  std::string folder;
  std::string repo;
  bool is_public = false;
  bool is_dry_run = false;
};

// Uploads an adapter or a model to the hub, as docs/sharing.md describes. Returns a summary.
std::string push_folder(const PushRequest& request);

}  // namespace peftrun
