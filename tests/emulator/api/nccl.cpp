// NCCL. Each collective first compares all ranks' calls, and then moves its bytes.
#include <fmt/format.h>
#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <random>

#include "emulator/communicator.hpp"
#include "emulator/fail.hpp"
#include "emulator/memory.hpp"
#include "emulator/settings.hpp"
#include "emulator/streams.hpp"
#include "emulator/trace.hpp"

struct ncclComm : emulator::Communicator {  // NOLINT(readability-identifier-naming)
  using Communicator::Communicator;
  emulator::Stream::Mark last_call;
};

namespace emulator {
namespace {

size_t bytes_of(size_t count, ncclDataType_t type) {
  if (type == ncclUint8) return count;
  if (type == ncclFloat32) return count * sizeof(float);
  if (type == ncclFloat64) return count * sizeof(double);
  fail("NCCL's data type {} is not emulated", static_cast<int>(type));
}

struct Buffer {
  const void* begin;
  size_t bytes;

  std::span<std::byte> contents() const {
    if (bytes > 0 && !Memory::instance().is_device(begin)) fail("NCCL was given host memory");
    return Memory::instance().bytes(begin, bytes, "NCCL");
  }
};

// Makes what a rank receives of what all sent, which is by rank.
using Combine = std::function<void(const std::vector<Bytes>& sent, std::span<std::byte> received)>;

ncclResult_t enqueue(const std::string& call, Buffer sent, Buffer received, ncclComm_t comm,
                     cudaStream_t handle, const Combine& combine) {
  const auto lock = lock_gpu();
  Stream& stream = Stream::of(handle);
  trace("collective", R"("stream":{},"call":"{}","sent":{},"received":{})", stream.id(), call, sent.bytes,
        received.bytes);
  // A communicator's calls run in order, whatever their streams.
  stream.enqueue([=, previous = comm->last_call] {
    previous.reach();
    comm->agree(call);
    const std::span<std::byte> mine = sent.contents();
    const std::span<std::byte> result = received.contents();
    if (!settings().is_dry) combine(comm->exchange(mine), result);
  });
  comm->last_call = stream.mark();
  return ncclSuccess;
}

void concatenate(const std::vector<Bytes>& sent, std::span<std::byte> received) {
  auto end = received.begin();
  for (const Bytes& part : sent) end = std::ranges::copy(part, end).out;
}

// The sums, in rank order, of the elements from `first` on.
template <typename Number>
Combine sum_from(size_t first) {
  return [first](const std::vector<Bytes>& sent, std::span<std::byte> received) {
    const std::span sums(reinterpret_cast<Number*>(received.data()), received.size() / sizeof(Number));
    std::ranges::fill(sums, 0);
    for (const Bytes& part : sent) {
      const Number* values = reinterpret_cast<const Number*>(part.data()) + first;
      std::transform(sums.begin(), sums.end(), values, sums.begin(), std::plus());
    }
  };
}

Combine reduce_from(size_t first, ncclDataType_t type, ncclRedOp_t operation) {
  if (operation != ncclSum || type == ncclUint8)
    fail("of NCCL's reductions, only sums of floats are emulated");
  return type == ncclFloat32 ? sum_from<float>(first) : sum_from<double>(first);
}

std::string describe(const char* name, size_t count, ncclDataType_t type) {
  return fmt::format("{} of {} x {} bytes", name, count, bytes_of(1, type));
}

}  // namespace

extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  fmt::format_to(id->internal, "/peftrun-emulator-{}-{}", ::getpid(), std::random_device()());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  trace("communicator", R"("call":"ncclCommInitRank","ranks":{})", size);
  *comm = new ncclComm(id.internal, size, rank);
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  trace("communicator", R"("call":"ncclCommDestroy","ranks":{})", comm->size());
  comm->last_call.reach();
  comm->leave();
  delete comm;
  return ncclSuccess;
}

// Work that is still queued may name the communicator, so it stays.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  trace("communicator", R"("call":"ncclCommAbort","ranks":{})", comm->size());
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t /*comm*/, ncclResult_t* state) { return *state = ncclSuccess; }

ncclResult_t ncclAllGather(const void* part, void* whole, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  const size_t bytes = bytes_of(count, type);
  return enqueue(describe("ncclAllGather", count, type), {part, bytes}, {whole, bytes * comm->size()}, comm,
                 stream, concatenate);
}

ncclResult_t ncclBroadcast(const void* sent, void* received, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  const size_t bytes = bytes_of(count, type);
  return enqueue(fmt::format("{} from rank {}", describe("ncclBroadcast", count, type), root),
                 {sent, comm->rank() == root ? bytes : 0}, {received, bytes}, comm, stream, concatenate);
}

ncclResult_t ncclAllReduce(const void* values, void* sums, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  const size_t bytes = bytes_of(count, type);
  return enqueue(describe("ncclAllReduce", count, type), {values, bytes}, {sums, bytes}, comm, stream,
                 reduce_from(0, type, operation));
}

ncclResult_t ncclReduceScatter(const void* whole, void* part, size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  const size_t bytes = bytes_of(count, type);
  return enqueue(describe("ncclReduceScatter", count, type), {whole, bytes * comm->size()}, {part, bytes},
                 comm, stream, reduce_from(count * comm->rank(), type, operation));
}
}

}  // namespace emulator
