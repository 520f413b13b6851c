#include "emulator/dry/results.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <optional>
#include <random>
#include <utility>
#include <vector>

namespace emulator {
namespace {

struct TopK {
  uint32_t choices;
  uint32_t picks;
};

std::optional<TopK> unread_top_k;

void draw_indices(const TopK& top_k, std::span<std::byte> result) {
  static std::minstd_rand engine;  // NOLINT(bugprone-random-generator-seed): a record is reproducible.
  std::vector<int64_t> choices(top_k.choices);
  std::iota(choices.begin(), choices.end(), 0);
  const size_t row_bytes = top_k.picks * sizeof(int64_t);
  for (size_t row = 0; row < result.size(); row += row_bytes) {
    for (size_t pick = 0; pick < top_k.picks; ++pick)
      std::swap(choices[pick], choices[pick + engine() % (choices.size() - pick)]);
    std::memcpy(&result[row], choices.data(), row_bytes);
  }
}

}  // namespace

// LibTorch's kernel is gatherTopK(input, slice size, k, ...).
void note_launch(const char* mangled_name, void* const* arguments) {
  if (std::strstr(mangled_name, "gatherTopK") == nullptr) return;
  unread_top_k = {*static_cast<const uint32_t*>(arguments[1]), *static_cast<const uint32_t*>(arguments[2])};
}

void forget_top_k() { unread_top_k.reset(); }

void invent_result(std::span<std::byte> result) {
  const std::optional<TopK> top_k = std::exchange(unread_top_k, std::nullopt);
  if (top_k && result.size() % (top_k->picks * sizeof(int64_t)) == 0) return draw_indices(*top_k, result);
  std::ranges::fill(result, std::byte{0});
}

}  // namespace emulator
