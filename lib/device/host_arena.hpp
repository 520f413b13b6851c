#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <set>

namespace peftrun {

// Memory for large host tensors. malloc maps each afresh, so every page faults; told to keep them, it lets
// small long-lived blocks split the holes, and grows by a layer's weights for each layer. Here small blocks
// never enter, and the first hole that fits is taken, which keeps the touched pages few. Where the holes
// still pile up, their pages go back to the system, so that a plan can bound the resident size. Any thread
// may call it.
class HostArena {
 public:
  // The resident size stays within this much of the most bytes that were in use at once, apart from holes
  // smaller than a huge page.
  static constexpr double kIdleShare = 1.0 / 32;
  static constexpr size_t kIdleBytes = size_t{4} << 20U;

  HostArena() = default;
  HostArena(const HostArena&) = delete;
  HostArena& operator=(const HostArena&) = delete;
  ~HostArena();

  // Aligned to a page. Throws std::bad_alloc.
  void* allocate(size_t bytes);
  // False, having done nothing, if the block is not the arena's.
  bool free(void* block);

  // Gives the pages of the holes back to the system.
  void release_pages();

 private:
  using Ranges = std::map<char*, size_t>;

  Ranges::iterator add_hole(char* start, size_t bytes);
  // Releases the huge pages that lie wholly in holes, until those that are left take at most `bytes`.
  void shrink_to(size_t bytes);

  std::mutex mutex_;
  Ranges regions_;
  Ranges holes_;
  Ranges blocks_;
  std::set<char*> resident_;  // The huge pages that a block has covered since they were last released.
  size_t used_ = 0;
  size_t most_used_ = 0;
};

}  // namespace peftrun
