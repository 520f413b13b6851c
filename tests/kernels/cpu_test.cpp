#include <omp.h>

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <map>
#include <random>
#include <string_view>

#include "cpu_harness.hpp"
#include "kernels/api/dropout.hpp"
#include "kernels/check/check.hpp"
#include "kernels/cpu/backend.hpp"

namespace peftrun::kernels {
namespace {

void check_all(const std::vector<CheckResult>& results) {
  CHECK(results.size() == 123);
  for (const CheckResult& result : results) {
    INFO(result.name << ": " << result.detail);
    CHECK(result.ok);
  }
}

// Keeps a hash of every array that a kernel changed. Some inputs are addresses, which differ between runs.
class RecordingMemory final : public Memory {
 public:
  Allocation allocate(size_t bytes) override { return host_.allocate(bytes); }
  void upload(void* to, const void* from, size_t bytes) override {
    host_.upload(to, from, bytes);
    uploaded_[to] = hash_of(from, bytes);
  }
  void download(void* to, const void* from, size_t bytes) override {
    host_.download(to, from, bytes);
    if (const size_t hash = hash_of(from, bytes); hash != uploaded_.at(from)) hashes.push_back(hash);
  }

  std::vector<size_t> hashes;

 private:
  static size_t hash_of(const void* data, size_t bytes) {
    return std::hash<std::string_view>()({static_cast<const char*>(data), bytes});
  }

  HostMemory host_;
  std::map<const void*, size_t> uploaded_;
};

TEST_CASE("every instruction set matches the reference, and stays within its arrays") {
  on_each_instruction_set([] {
    FencedMemory memory;
    check_all(check_backend(cpu_backend(), memory, Guards::kNone));
  });
}

TEST_CASE("results are the same bits on any number of threads") {
  const int usual = omp_get_max_threads();
  const auto hashes_on = [](int threads) {
    omp_set_num_threads(threads);
    RecordingMemory memory;
    check_all(check_backend(cpu_backend(), memory));
    return memory.hashes;
  };
  const std::vector<size_t> alone = hashes_on(1);
  const bool same = hashes_on(5) == alone;
  omp_set_num_threads(usual);
  CHECK(alone.size() > 1000);
  CHECK(same);
}

constexpr int64_t kSide = 512;

// [kSide, kSide], scaled to mean 0 and variance 1 if elements are dropped with the given probability.
std::vector<double> standardized_mask(uint64_t module_key, float probability) {
  std::mt19937_64 generator(kSide);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  std::vector<uint64_t> row_keys(kSide);
  for (uint64_t& key : row_keys) key = generator();
  std::vector<float> x(kSide * kSide, 1);
  cpu_backend().run(Dropout{Type::kFloat32, x.data(), row_keys.data(), module_key, probability, false, kSide,
                            kSide, x.data()});
  std::vector<double> mask(x.size());
  for (size_t i = 0; i < x.size(); ++i) {
    mask[i] = ((x[i] == 0 ? 1.0 : 0.0) - probability) / std::sqrt(probability * (1.0 - probability));
  }
  return mask;
}

// In standard deviations of what independent masks would give.
double correlation(const std::vector<double>& a, const std::vector<double>& b, size_t lag) {
  double sum = 0;
  for (size_t i = lag; i < a.size(); ++i) sum += a[i] * b[i - lag];
  return sum / std::sqrt(static_cast<double>(a.size() - lag));
}

TEST_CASE("dropout's mask has the right rate, and no correlation between rows, columns or modules") {
  constexpr double kLimit = 4.5;
  for (const float probability : {0.05F, 0.5F, 0.9F}) {
    INFO("probability " << probability);
    const std::vector<double> mask = standardized_mask(0x9E3779B97F4A7C15U, probability);
    CHECK(std::abs(correlation(mask, std::vector<double>(mask.size(), 1), 0)) < kLimit);
    CHECK(correlation(mask, mask, 0) > 100 * kLimit);
    CHECK(std::abs(correlation(mask, standardized_mask(0xD1B54A32D192ED03U, probability), 0)) < kLimit);
    for (const int64_t lag : {1, 2, 3, 4, 8, 16, 64, 256}) {
      INFO("lag " << lag);
      CHECK(std::abs(correlation(mask, mask, lag)) < kLimit);
      CHECK(std::abs(correlation(mask, mask, lag * kSide)) < kLimit);
    }

    // The rates of single rows and columns scatter neither more nor less than chance has it.
    double row_squares = 0;
    double column_squares = 0;
    for (int64_t i = 0; i < kSide; ++i) {
      double row = 0;
      double column = 0;
      for (int64_t j = 0; j < kSide; ++j) {
        row += mask[i * kSide + j];
        column += mask[j * kSide + i];
      }
      row_squares += row * row / kSide;
      column_squares += column * column / kSide;
    }
    CHECK(std::abs(row_squares - kSide) < kLimit * std::sqrt(2.0 * kSide));
    CHECK(std::abs(column_squares - kSide) < kLimit * std::sqrt(2.0 * kSide));
  }
}

}  // namespace
}  // namespace peftrun::kernels
