#include "comm/collectives.hpp"

#include <numeric>

#include "comm/mpi_collectives.hpp"
#include "comm/nccl_collectives.hpp"
#include "core/units.hpp"
#include "device/memory.hpp"

namespace peftrun {
namespace {

// In a group of one, every collective is a copy.
class SoloCollectives final : public Collectives {
 public:
  SoloCollectives() : Collectives(Group{.ranks = {0}}) {}
  Pending all_gather(const Tensor& whole, const Tensor& part) override { return copy(whole, part); }
  Pending reduce_scatter(const Tensor& part, const Tensor& whole) override { return copy(part, whole); }
  Pending all_reduce(const Tensor& /*values*/) override { return {}; }
  Pending scatter(const Tensor& part, const Tensor& whole, int /*root*/) override {
    return copy(part, whole);
  }

 private:
  static Pending copy(const Tensor& to, const Tensor& from) { return start_copy(to.view(-1), from.view(-1)); }
};

}  // namespace

Group Group::of_run(const World& world, int size) {
  ensure(size > 0 && world.size() % size == 0, "groups divide the world");
  Group group{.ranks = std::vector<int>(size), .index = world.rank() % size};
  std::iota(group.ranks.begin(), group.ranks.end(), world.rank() - group.index);
  return group;
}

void Collectives::check_parts(const Tensor& whole, const Tensor& part) const {
  ensure(whole.is_contiguous() && part.is_contiguous() && whole.dtype() == part.dtype() &&
             whole.numel() == part.numel() * size_,
         "a collective's whole is one part for each rank");
}

std::unique_ptr<Collectives> connect(World& world, const Group& group, at::Device device,
                                     double timeout_seconds) {
  // Connecting involves the whole world, so a rank that is alone may skip it only if all are.
  if (world.smallest(group.ranks.size() == 1 ? 1 : 0) == 1) return std::make_unique<SoloCollectives>();
  if (device.is_cuda()) return connect_nccl(world, group, device, timeout_seconds);
  return connect_mpi(world, group, timeout_seconds);
}

RunError timeout_error(const char* collective, double timeout_seconds) {
  return RunError(
      "{} did not finish within {}, so another rank has hung or is cut off; look at the other hosts, or "
      "raise distributed.timeout",
      collective, format_duration(timeout_seconds));
}

}  // namespace peftrun
