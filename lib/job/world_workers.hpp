#pragma once

#include "comm/world.hpp"
#include "data/cache/workers.hpp"

namespace peftrun {

// The job's ranks, as lib/data sees them.
class WorldWorkers final : public Workers {
 public:
  explicit WorldWorkers(World& world) : world_(world) {}

  int rank() const override { return world_.rank(); }
  int size() const override { return world_.size(); }
  int leader() const override { return world_.host_leader(world_.rank()); }
  std::vector<std::string> exchange(const std::string& message) override { return world_.exchange(message); }
  void together(const std::function<void()>& work) override { world_.phase("check", work); }

 private:
  World& world_;
};

}  // namespace peftrun
