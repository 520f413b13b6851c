#include "tests/kernels/harness/scheduler.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <numeric>
#include <random>
#include <vector>

#include "tests/kernels/harness/fiber.hpp"
#include "tests/kernels/harness/sanitizer.hpp"

dim3 threadIdx;
dim3 blockIdx;
dim3 blockDim;
dim3 gridDim;

namespace peftrun::kernels::cuda {
// Longer than any launch may use, so that there is always a part to poison.
alignas(16) thread_local float block_memory[2 * harness::kMaxSharedBytes / sizeof(float)];
}  // namespace peftrun::kernels::cuda

namespace peftrun::harness {
namespace {

constexpr unsigned kWarpSize = 32;

// Where a thread is suspended.
struct Stop {
  enum class Kind { kEnd, kBarrier, kShuffle };

  Kind kind = Kind::kEnd;
  std::source_location site;

  bool operator==(const Stop& other) const {
    return kind == other.kind && site.line() == other.site.line() && site.column() == other.site.column();
  }
};

[[noreturn]] void fail(const char* what, const std::source_location& site) {
  std::fprintf(stderr, "%s at %s:%u, in block %u\n", what, site.file_name(), site.line(), blockIdx.x);
  std::_Exit(1);
}

// NOLINTNEXTLINE(bugprone-random-generator-seed): a failure must repeat.
class Scheduler {
 public:
  void set_order(Order order) { order_ = order; }

  void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread_body) {
    using kernels::cuda::block_memory;
    gridDim = config.gridDim;
    blockDim = config.blockDim;
    thread_body_ = &thread_body;
    while (threads_.size() < blockDim.x) threads_.emplace_back(*this);
    __asan_poison_memory_region(block_memory, sizeof block_memory);
    __asan_unpoison_memory_region(block_memory, config.dynamicSmemBytes);
    for (const unsigned block : in_order(0, gridDim.x)) {
      blockIdx = dim3(block, 0, 0);
      std::memset(block_memory, 0xFF, config.dynamicSmemBytes);
      run_block();
    }
    __asan_unpoison_memory_region(block_memory, sizeof block_memory);
  }

  // Suspends the running thread.
  void stop_at(const Stop& stop) {
    Thread& thread = threads_[threadIdx.x];
    thread.stop = stop;
    thread.fiber.suspend();
  }

  const Offer* exchange(const Offer& offer, const std::source_location& site) {
    offered_[threadIdx.x % kWarpSize] = offer;
    stop_at({Stop::Kind::kShuffle, site});
    return received_.data();
  }

 private:
  struct Thread {
    // The same fiber serves every block of every kernel.
    explicit Thread(Scheduler& scheduler)
        : fiber([&scheduler] {
            while (true) {
              (*scheduler.thread_body_)();
              scheduler.stop_at({});
            }
          }) {}

    Fiber fiber;
    Stop stop;
  };

  std::vector<unsigned> in_order(unsigned begin, unsigned end) {
    std::vector<unsigned> indices(end - begin);
    std::iota(indices.begin(), indices.end(), begin);
    if (order_ == Order::kDescending) std::ranges::reverse(indices);
    if (order_ == Order::kShuffled) std::shuffle(indices.begin(), indices.end(), generator_);
    return indices;
  }

  // The place at which threads [begin, end) have all stopped.
  const Stop& common_stop(unsigned begin, unsigned end) const {
    const Stop& first = threads_[begin].stop;
    for (unsigned i = begin + 1; i < end; ++i) {
      const Stop& other = threads_[i].stop;
      if (other == first) continue;
      const Stop& culprit = other.kind > first.kind ? other : first;
      fail(culprit.kind == Stop::Kind::kShuffle ? "divergent shuffle" : "divergent barrier", culprit.site);
    }
    return first;
  }

  void run_block() {
    do {
      for (const unsigned warp : in_order(0, (blockDim.x + kWarpSize - 1) / kWarpSize)) {
        run_warp(warp * kWarpSize, std::min((warp + 1) * kWarpSize, blockDim.x));
      }
    } while (common_stop(0, blockDim.x).kind == Stop::Kind::kBarrier);
  }

  // Until its next barrier or its end.
  void run_warp(unsigned begin, unsigned end) {
    const std::vector<unsigned> lanes = in_order(begin, end);
    while (true) {
      for (const unsigned lane : lanes) {
        threadIdx = dim3(lane, 0, 0);
        threads_[lane].fiber.resume();
      }
      const Stop& stop = common_stop(begin, end);
      if (stop.kind != Stop::Kind::kShuffle) return;
      if (end - begin != kWarpSize) fail("shuffle in a partial warp", stop.site);
      received_ = offered_;
    }
  }

  Order order_ = Order::kAscending;
  std::minstd_rand generator_;
  std::deque<Thread> threads_;
  std::array<Offer, kWarpSize> offered_{};  // By the running warp.
  std::array<Offer, kWarpSize> received_{};
  const std::function<void()>* thread_body_ = nullptr;
};

// CUDA's intrinsics take no context, so there is one device.
Scheduler& scheduler() {
  static Scheduler instance;
  return instance;
}

}  // namespace

void set_order(Order order) { scheduler().set_order(order); }

void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread_body) {
  scheduler().run_grid(config, thread_body);
}

const Offer* exchange(const Offer& offer, std::source_location site) {
  return scheduler().exchange(offer, site);
}

uint32_t shuffle_xor(unsigned mask, uint32_t bits, int lane_mask, std::source_location site) {
  const auto flipped = static_cast<unsigned>(lane_mask);
  if (mask != 0xFFFFFFFFU || flipped >= kWarpSize) fail("unsupported shuffle", site);
  return exchange({bits}, site)[threadIdx.x % kWarpSize ^ flipped][0];
}

}  // namespace peftrun::harness

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
void __syncthreads(std::source_location site) {
  using peftrun::harness::Stop;
  peftrun::harness::scheduler().stop_at({Stop::Kind::kBarrier, site});
}
