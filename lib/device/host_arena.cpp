#include "device/host_arena.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <new>
#include <ranges>

#include "core/units.hpp"

namespace peftrun {
namespace {

constexpr size_t kRegionBytes = 512 * kMiB;  // Of address space; a page costs memory only once it is touched.
constexpr size_t kHugePage = 2 * kMiB;

char* huge_page_of(char* address) { return address - reinterpret_cast<uintptr_t>(address) % kHugePage; }

}  // namespace

HostArena::~HostArena() {
  for (const auto& [start, bytes] : regions_) ::munmap(start, bytes);
}

void* HostArena::allocate(size_t bytes) {
  bytes = round_up(static_cast<int64_t>(bytes), ::getpagesize());
  const std::scoped_lock lock(mutex_);
  // Later regions lie lower, so searching downward prefers the pages that were touched first.
  const auto fitting = std::ranges::find_if(holes_ | std::views::reverse,
                                            [&](const auto& hole) { return hole.second >= bytes; });
  auto hole = fitting == holes_.rend() ? holes_.end() : std::prev(fitting.base());
  if (hole == holes_.end()) {
    const size_t size = std::max(bytes, kRegionBytes);
    void* region = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (region == MAP_FAILED) throw std::bad_alloc();
    // A matmul walks many pages at once, and gains 7% from large ones. It is only a wish.
    ::madvise(region, size, MADV_HUGEPAGE);
    regions_[static_cast<char*>(region)] = size;
    hole = add_hole(static_cast<char*>(region), size);
  }
  hole->second -= bytes;
  char* block = hole->first + hole->second;
  if (hole->second == 0) holes_.erase(hole);
  blocks_[block] = bytes;
  for (char* page = huge_page_of(block); page < block + bytes; page += kHugePage) resident_.insert(page);
  used_ += bytes;
  most_used_ = std::max(most_used_, used_);
  shrink_to(static_cast<size_t>(static_cast<double>(most_used_) * (1 + kIdleShare)) + kIdleBytes);
  return block;
}

bool HostArena::free(void* block) {
  constexpr uintptr_t kSmallestPage = 4096;
  if (reinterpret_cast<uintptr_t>(block) % kSmallestPage != 0) return false;  // Spares most others the lock.
  const std::scoped_lock lock(mutex_);
  const auto freed = blocks_.extract(static_cast<char*>(block));
  if (freed.empty()) return false;
  add_hole(freed.key(), freed.mapped());
  used_ -= freed.mapped();
  return true;
}

HostArena::Ranges::iterator HostArena::add_hole(char* start, size_t bytes) {
  if (const auto after = holes_.extract(start + bytes); !after.empty()) bytes += after.mapped();
  const auto next = holes_.lower_bound(start);
  if (next == holes_.begin() || std::prev(next)->first + std::prev(next)->second != start) {
    return holes_.emplace_hint(next, start, bytes);
  }
  std::prev(next)->second += bytes;
  return std::prev(next);
}

void HostArena::shrink_to(size_t bytes) {
  const auto is_over = [&] { return resident_.size() * kHugePage > bytes; };
  // From the lowest hole, which is the last to be taken again.
  for (auto hole = holes_.begin(); hole != holes_.end() && is_over(); ++hole) {
    const auto& [start, size] = *hole;
    auto page = resident_.lower_bound(start);
    while (page != resident_.end() && *page + kHugePage <= start + size && is_over()) {
      ::madvise(*page, kHugePage, MADV_DONTNEED);
      page = resident_.erase(page);
    }
  }
}

void HostArena::release_pages() {
  const std::scoped_lock lock(mutex_);
  shrink_to(0);
  most_used_ = used_;
  for (const auto& [start, bytes] : holes_) ::madvise(start, bytes, MADV_DONTNEED);
}

}  // namespace peftrun
