#include <ptx_instructions.h>

#include <array>
#include <vector>

namespace peftrun::harness {
namespace {

uint32_t half_of(uint32_t word, unsigned which) { return word >> (16 * which) & 0xFFFFU; }

// By the bits of a float16, which the host may have no instruction to widen.
const std::vector<float>& half_values() {
  static const std::vector<float> values = [] {
    std::vector<float> all(size_t{1} << 16U);
    for (size_t bits = 0; bits < all.size(); ++bits) all[bits] = __half2float(__ushort_as_half(bits));
    return all;
  }();
  return values;
}

struct Copy {
  uint4* to;
  uint4 chunk;
  int age = 0;  // The groups that have been committed since it started.
};

std::vector<Copy>& pending_copies() {
  static std::array<std::vector<Copy>, 1024> by_thread;
  return by_thread[threadIdx.x];
}

}  // namespace

uint4 load_matrices(const uint4& row, bool transposes, std::source_location site) {
  const Offer* rows = exchange({row.x, row.y, row.z, row.w}, site);
  const size_t g = threadIdx.x % 32 / 4;
  const size_t t = threadIdx.x % 4;
  const auto word_of = [&](size_t matrix) {
    const Offer* own = rows + 8 * matrix;
    if (!transposes) return own[g][t];
    return half_of(own[2 * t][g / 2], g % 2) | half_of(own[2 * t + 1][g / 2], g % 2) << 16U;
  };
  return {word_of(0), word_of(1), word_of(2), word_of(3)};
}

void multiply_add(float* sums, const Offer& factors, bool is_half, std::source_location site) {
  const Offer* lanes = exchange(factors, site);
  const float* halves = half_values().data();
  const auto element = [&](uint32_t word, unsigned which) {
    return is_half ? halves[half_of(word, which)] : std::bit_cast<float>(half_of(word, which) << 16U);
  };
  const size_t g = threadIdx.x % 32 / 4;
  const size_t t = threadIdx.x % 4;
  for (size_t word = 0; word < 8; ++word) {
    for (size_t i = 0; i < 4; ++i) {
      const uint32_t left = lanes[4 * g + word % 4][word / 4 * 2 + i / 2];
      const uint32_t right = lanes[4 * (2 * t + i % 2) + word % 4][4 + word / 4];
      sums[i] += element(left, 0) * element(right, 0) + element(left, 1) * element(right, 1);
    }
  }
}

void start_copy(uint4* to, const uint4& chunk) { pending_copies().push_back({to, chunk}); }

void commit_copies() {
  for (Copy& copy : pending_copies()) ++copy.age;
}

void await_copies(int pending) {
  std::erase_if(pending_copies(), [&](const Copy& copy) {
    if (copy.age > pending) *copy.to = copy.chunk;
    return copy.age > pending;
  });
}

}  // namespace peftrun::harness
