#include "comm/nccl_collectives.hpp"

#include <nccl.h>

#include <atomic>
#include <cstring>
#include <optional>

#include "comm/liveness/watchdog.hpp"
#include "comm/nccl_remedy.hpp"
#include "device/cuda/streams.hpp"

namespace peftrun {
namespace {

void check_nccl(ncclResult_t status, const char* call) {
  if (status == ncclSuccess) return;
  const std::string warning = ncclGetLastError(nullptr);
  throw RunError("{} failed: {} ({}); {}", call, ncclGetErrorString(status), warning, nccl_remedy(warning));
}

ncclDataType_t sum_type(const Tensor& tensor) {
  ensure(tensor.scalar_type() == at::kFloat || tensor.scalar_type() == at::kDouble,
         "sums are float32 or float64");
  return tensor.scalar_type() == at::kFloat ? ncclFloat32 : ncclFloat64;
}

// The group's first rank draws the id, and MPI carries it to the others.
ncclUniqueId share_id(World& world, const Group& group) {
  ncclUniqueId id{};
  world.phase("connect", [&] {
    if (group.index == 0) check_nccl(ncclGetUniqueId(&id), "ncclGetUniqueId");
  });
  const std::string leaders = world.exchange({id.internal, sizeof id.internal})[group.ranks.front()];
  std::memcpy(id.internal, leaders.data(), sizeof id.internal);
  return id;
}

class NcclCollectives final : public Collectives {
 public:
  NcclCollectives(World& world, const Group& group, at::Device device, double timeout_seconds)
      : Collectives(group), device_(device), stream_(cuda::collective_stream()) {
    const ncclUniqueId id = share_id(world, group);
    watchdog_.emplace(
        timeout_seconds, [this] { poll(); },
        [&world](const Error& error) { world.abort(error.code(), error.what()); });
    watchdog_->watch("connecting the GPUs", [this] { return comm_ != nullptr; });
    ncclComm_t comm = nullptr;
    check_nccl(ncclCommInitRank(&comm, size(), id, rank()), "ncclCommInitRank");
    comm_ = comm;
  }

  ~NcclCollectives() override {
    // After a failure, peers may never join what is queued, so it is dropped rather than waited for.
    const bool is_orderly = std::uncaught_exceptions() == 0 && cudaStreamSynchronize(stream_) == cudaSuccess;
    watchdog_.reset();
    is_orderly ? ncclCommDestroy(comm_) : ncclCommAbort(comm_);
  }

  Pending all_gather(const Tensor& whole, const Tensor& part) override {
    check_parts(whole, part);
    return start("an all-gather", {whole, part}, [&] {
      // An offloaded part is first copied to its own place in the whole, and the gather is then in place.
      const Tensor source =
          part.is_cuda() ? part
                         : whole.view({size(), -1})[rank()].copy_(part.view(-1), /*non_blocking=*/true);
      check_nccl(ncclAllGather(address(source), address(whole), part.nbytes(), ncclUint8, comm_, stream_),
                 "ncclAllGather");
    });
  }

  Pending reduce_scatter(const Tensor& part, const Tensor& whole) override {
    check_parts(whole, part);
    return start("a reduce-scatter", {part, whole}, [&] {
      check_nccl(ncclReduceScatter(address(whole), address(part), part.numel(), sum_type(part), ncclSum,
                                   comm_, stream_),
                 "ncclReduceScatter");
    });
  }

  Pending all_reduce(const Tensor& values) override {
    return start("an all-reduce", {values}, [&] {
      check_nccl(ncclAllReduce(address(values), address(values), values.numel(), sum_type(values), ncclSum,
                               comm_, stream_),
                 "ncclAllReduce");
    });
  }

  // Each part is broadcast, and dropped by all but its owner. That uses the ring of the other collectives.
  // Sends would connect every pair of ranks, and NCCL keeps those buffers, gigabytes on a large job, for
  // good.
  Pending scatter(const Tensor& part, const Tensor& whole, int root) override {
    const bool is_root = rank() == root;
    if (is_root) check_parts(whole, part);
    const Tensor dropped = !is_root && size() > 2 ? part.new_empty(part.sizes()) : Tensor();
    return start("a scatter", {part, whole, dropped}, [&] {
      const auto part_of = [&](int owner) { return whole.view({size(), part.numel()})[owner]; };
      if (is_root) part.view(-1).copy_(part_of(root), /*non_blocking=*/true);
      for (int owner = 0; owner < size(); ++owner) {
        if (owner == root) continue;
        const Tensor& received = owner == rank() ? part : dropped;
        char* bytes = address(is_root ? part_of(owner) : received);
        check_nccl(ncclBroadcast(bytes, bytes, part.nbytes(), ncclUint8, root, comm_, stream_),
                   "ncclBroadcast");
      }
    });
  }

 private:
  char* address(const Tensor& tensor) const {
    ensure(tensor.device() == device_ && tensor.is_contiguous(),
           "NCCL takes contiguous tensors on this rank's GPU");
    return static_cast<char*>(tensor.data_ptr());
  }

  Pending start(const char* name, std::vector<Tensor> tensors, const std::function<void()>& enqueue) {
    // Watched from before the call, which blocks while NCCL connects to a peer for the first time. An event
    // that was never recorded counts as reached, hence the flag.
    const cuda::Event done;
    const auto is_queued = std::make_shared<std::atomic<bool>>(false);
    watchdog_->watch(name, [done, is_queued] { return *is_queued && done.is_reached(); });
    Pending pending = cuda::run_beside(stream_, done, std::move(tensors), enqueue);
    *is_queued = true;
    return pending;
  }

  // On the watchdog's thread, whose current device would otherwise be the first.
  void poll() const {
    cuda::check(cudaSetDevice(device_.index()), "cudaSetDevice");
    if (comm_ == nullptr) return;
    ncclResult_t state = ncclSuccess;
    check_nccl(ncclCommGetAsyncError(comm_, &state), "ncclCommGetAsyncError");
    if (state != ncclInProgress) check_nccl(state, "a collective");
  }

  at::Device device_;
  c10::cuda::CUDAStream stream_;
  std::atomic<ncclComm_t> comm_ = nullptr;
  std::optional<Watchdog> watchdog_;
};

}  // namespace

std::unique_ptr<Collectives> connect_nccl(World& world, const Group& group, at::Device device,
                                          double timeout_seconds) {
  return std::make_unique<NcclCollectives>(world, group, device, timeout_seconds);
}

std::string nccl_version() {
  int version = 0;
  check_nccl(ncclGetVersion(&version), "ncclGetVersion");
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace peftrun
