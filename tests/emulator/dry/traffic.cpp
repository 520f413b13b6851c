#include "emulator/dry/traffic.hpp"

#include <array>
#include <bit>
#include <cstring>
#include <map>
#include <unordered_map>

#include "emulator/fail.hpp"
#include "emulator/memory.hpp"

namespace emulator {
namespace {

constexpr uint64_t kSectorBytes = 32;  // What a GPU moves at once.

// Notes each sector that is read and each that is written. Writes are dropped, and reads see zeros unless a
// tensor has contents.
class SectorCounter final : public ptx::GlobalMemory {
 public:
  ptx::Extent find(uint64_t address, bool writes) const override {
    const uint64_t begin = address / kSectorBytes * kSectorBytes;
    const auto [sector, is_new] = sectors_.try_emplace(begin + (writes ? 1 : 0));
    const ptx::Extent tensor = Memory::instance().find(begin);
    if (is_new && tensor.bytes != nullptr && tensor.end - tensor.begin <= kDryContentBytes)
      std::memcpy(sector->second.data(), tensor.bytes + (begin - tensor.begin),
                  std::min(kSectorBytes, tensor.end - begin));
    return {begin, begin + kSectorBytes, sector->second.data()};
  }

  int64_t bytes() const { return static_cast<int64_t>(sectors_.size() * kSectorBytes); }

 private:
  mutable std::unordered_map<uint64_t, std::array<std::byte, kSectorBytes>> sectors_;
};

// The first block runs, and then the middle one, which stands for all others. What both touch, such as a
// norm's weight, is taken to stay in the cache.
int64_t sample(ptx::Kernel& code, ptx::Launch launch, const std::vector<std::byte>& arguments) {
  const ptx::Dim3 grid = launch.grid;
  const SectorCounter counter;
  launch.only_block = {0, 0, 0};
  code.run(launch, arguments, counter);
  const int64_t first = counter.bytes();
  launch.only_block = {grid.x / 2, grid.y / 2, grid.z / 2};
  code.run(launch, arguments, counter);
  return first + (counter.bytes() - first) * (int64_t{grid.x} * grid.y * grid.z - 1);
}

// Equal for launches that differ only in their tensors' addresses.
std::vector<uint64_t> shape_of(const Kernel& kernel, const ptx::Launch& launch,
                               const std::vector<std::byte>& arguments) {
  std::vector<uint64_t> words(arguments.size() / sizeof(uint64_t) + 1);
  std::memcpy(words.data(), arguments.data(), arguments.size());
  // A host address is a functor's capture, or what lay on the stack under a struct's padding.
  constexpr uint64_t kLowestHostAddress = uint64_t{0x55} << 40U;
  for (uint64_t& word : words) {
    if (Memory::instance().is_device(std::bit_cast<const void*>(word))) word = 1;
    if (word >= kLowestHostAddress && word < uint64_t{1} << 47U) word = 0;
  }
  words.insert(words.end(), {address_of(&kernel), launch.grid.x, launch.grid.y, launch.grid.z, launch.block.x,
                             launch.block.y, launch.block.z});
  return words;
}

}  // namespace

int64_t sample_traffic(Kernel& kernel, const ptx::Launch& launch, void* const* arguments) {
  // Those of sm_75 have no PTX, and an estimate takes attention's bytes from its shape.
  if (std::strstr(kernel.mangled_name(), "fmha_cutlass") != nullptr) return 0;
  // A block of this sort waits for the one before it, so none can run alone. Its ninth parameter counts the
  // items, each a key and a value of at most 8 bytes, which it reads and writes.
  if (std::strstr(kernel.mangled_name(), "DeviceRadixSortOnesweepKernel") != nullptr)
    return int64_t{32} * *static_cast<const int32_t*>(arguments[8]);
  static auto& sampled = *new std::map<std::vector<uint64_t>, int64_t>;
  const std::vector<std::byte> copied = kernel.copy_arguments(arguments);
  const auto [entry, is_new] = sampled.try_emplace(shape_of(kernel, launch, copied));
  try {
    if (is_new) entry->second = sample(kernel.code(), launch, copied);
  } catch (const ptx::Fault& fault) {
    fail("cannot sample a kernel's traffic: {}", fault.what());
  }
  return entry->second;
}

}  // namespace emulator
