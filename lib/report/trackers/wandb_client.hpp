#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "core/json.hpp"
#include "core/process/child_process.hpp"

namespace peftrun {

// W&B documents no protocol, only its Python client. This runs wandb_bridge.py, which drives that.
class WandbClient {
 public:
  // One process serves all the runs that are open at once. Throws InputError if Python cannot be started.
  static std::shared_ptr<WandbClient> shared();
  static std::string python();

  WandbClient();

  // Any thread may call it. Throws RunError.
  Json call(Json request, const std::function<bool()>& is_overdue);

 private:
  ChildProcess process_;
  std::timed_mutex turn_;
  int64_t calls_ = 0;
};

}  // namespace peftrun
