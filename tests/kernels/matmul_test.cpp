#include "kernels/cpu/matmul.hpp"

#include <omp.h>

#include <algorithm>
#include <array>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <limits>
#include <random>
#include <span>
#include <vector>

#include "cpu_harness.hpp"

namespace peftrun::kernels {
namespace {

// Floats that end at an unreadable page: uniform in [-1, 1) for a seed, and otherwise NaN.
class Floats {
 public:
  explicit Floats(int64_t count, unsigned seed = 0)
      : memory_(FencedMemory().allocate(count * sizeof(float))),
        values_(reinterpret_cast<float*>(memory_.get()), count) {
    std::minstd_rand generator(seed);
    std::uniform_real_distribution<float> uniform(-1, 1);
    for (float& value : values_) value = seed == 0 ? NAN : uniform(generator);
  }

  float* data() const { return values_.data(); }
  std::vector<double> copy() const { return {values_.begin(), values_.end()}; }

 private:
  Memory::Allocation memory_;
  std::span<float> values_;
};

// Infinite for a NaN.
double largest_error(const std::vector<double>& actual, const std::vector<double>& expected) {
  REQUIRE(actual.size() == expected.size());
  double largest = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const double error = std::abs(actual[i] - expected[i]);
    if (std::isnan(error)) return std::numeric_limits<double>::infinity();
    largest = std::max(largest, error);
  }
  return largest;
}

// `run` must come near `expected` everywhere, and give the same bits on one thread as on five.
void check_everywhere(const std::function<std::vector<double>()>& run, const std::vector<double>& expected,
                      double tolerance) {
  const int usual = omp_get_max_threads();
  on_each_instruction_set([&] {
    omp_set_num_threads(1);
    const std::vector<double> alone = run();
    CHECK(largest_error(alone, expected) < tolerance);
    omp_set_num_threads(5);
    CHECK(largest_error(run(), alone) == 0);
  });
  omp_set_num_threads(usual);
}

double at(const Matrix& matrix, int64_t row, int64_t column) {
  return matrix.data[row * matrix.row_stride + column * matrix.column_stride];
}

TEST_CASE("the matmuls' comparison fails on NaN") { CHECK(std::isinf(largest_error({1, NAN}, {1, 2}))); }

TEST_CASE("a matmul matches float64 in every layout, past the edges of its tiles and blocks") {
  using Shape = std::array<int64_t, 3>;
  const auto [rows, columns, depth] =
      GENERATE(Shape{0, 5, 3}, Shape{4, 0, 3}, Shape{3, 5, 0}, Shape{1, 1, 1}, Shape{17, 16, 37},
               Shape{9, 7, 1200}, Shape{6, 33, 4}, Shape{13, 401, 581}, Shape{301, 87, 16});
  const int layout = GENERATE(0, 1, 2);  // By rows; by columns; with gaps both ways, and added.
  CAPTURE(rows, columns, depth, layout);
  const int64_t gap = layout == 2 ? 2 : 1;
  const auto matrix = [&](const Floats& values, int64_t height, int64_t width) {
    return layout == 1 ? Matrix{values.data(), 1, height} : Matrix{values.data(), gap * width, gap};
  };
  const Floats left(gap * rows * depth, 1);
  const Floats right(gap * depth * columns, 2);
  const unsigned result_seed = layout == 2 ? 3 : 0;
  Matmul call{matrix(left, rows, depth), matrix(right, depth, columns), {}, rows, columns, depth};

  std::vector<double> expected = Floats(gap * rows * columns, result_seed).copy();
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      double sum = 0;
      for (int64_t i = 0; i < depth; ++i) sum += at(call.left, row, i) * at(call.right, i, column);
      double& value = expected[row * gap * columns + column];
      value = sum / 2 + (layout == 2 ? value : 0);
    }
  }
  const auto run = [&] {
    const Floats result(gap * call.rows * call.columns, result_seed);
    call.result = {result.data(), gap * call.columns, 0.5F, layout == 2};
    run_on_cpu(call);
    return result.copy();
  };
  check_everywhere(run, expected, 3e-5);
}

TEST_CASE("a matmul large enough to be assigned in rounds adds to each value once") {
  constexpr int64_t kRows = 1201;
  constexpr int64_t kColumns = 401;
  constexpr int64_t kDepth = 581;
  const Floats left_row(kDepth, 1);  // Every row is this one, which keeps the reference quick.
  const Floats right(kDepth * kColumns, 2);
  Matmul call{{left_row.data(), 0}, {right.data(), kColumns}, {}, kRows, kColumns, kDepth};

  std::vector<double> expected = Floats(kRows * kColumns, 3).copy();
  for (int64_t column = 0; column < kColumns; ++column) {
    double sum = 0;
    for (int64_t i = 0; i < kDepth; ++i) sum += at(call.left, 0, i) * at(call.right, i, column);
    for (int64_t row = 0; row < kRows; ++row) expected[row * kColumns + column] += sum / 2;
  }
  const auto run = [&] {
    const Floats result(kRows * kColumns, 3);
    call.result = {result.data(), kColumns, 0.5F, true};
    run_on_cpu(call);
    return result.copy();
  };
  check_everywhere(run, expected, 3e-5);
}

// The output, then the gradients of q, k and v, each [tokens, heads * head_size].
std::vector<double> attend_in_float64(const Attend& call, const float* output_grad) {
  const int64_t size = call.head_size;
  const int64_t width = call.heads * size;
  const int64_t count = call.boundaries[call.sequences] * width;
  std::vector<double> results(4 * count);
  const auto one_query = [&](int64_t head, int64_t first_key, int64_t query) {
    const int64_t column = head * size;
    const int64_t kv_column = head * call.kv_heads / call.heads * size;
    struct Key {
      double weight, derivative, grad;
    };
    std::vector<Key> keys;
    double total = 0;
    double mean_grad = 0;
    for (int64_t key = first_key; key <= query; ++key) {
      double score = 0;
      double grad = 0;
      for (int64_t i = 0; i < size; ++i) {
        score += call.scale * at(call.q, query, column + i) * at(call.k, key, kv_column + i);
        grad += output_grad[query * width + column + i] * at(call.v, key, kv_column + i);
      }
      const double bend = call.cap > 0 ? std::tanh(score / call.cap) : 0;
      keys.push_back({std::exp(call.cap > 0 ? call.cap * bend : score), 1 - bend * bend, grad});
      total += keys.back().weight;
      mean_grad += keys.back().weight * grad;
    }
    for (int64_t key = first_key; key <= query; ++key) {
      const auto [weight, derivative, grad] = keys[key - first_key];
      const double score_grad = weight / total * (grad - mean_grad / total) * derivative * call.scale;
      double* const of_query = results.data() + query * width + column;
      double* const of_key = results.data() + key * width + column;
      for (int64_t i = 0; i < size; ++i) {
        of_query[i] += weight / total * at(call.v, key, kv_column + i);
        of_query[count + i] += score_grad * at(call.k, key, kv_column + i);
        of_key[2 * count + i] += score_grad * at(call.q, query, column + i);
        of_key[3 * count + i] += weight / total * output_grad[query * width + column + i];
      }
    }
  };
  for (int64_t sequence = 0; sequence < call.sequences; ++sequence) {
    const int64_t start = call.boundaries[sequence];
    for (int64_t query = start; query < call.boundaries[sequence + 1]; ++query) {
      for (int64_t head = 0; head < call.heads; ++head)
        one_query(head, std::max(start, query - call.window + 1), query);
    }
  }
  return results;
}

TEST_CASE("attention and its gradients match float64, with groups, windows and caps") {
  struct Case {
    int64_t heads, kv_heads, head_size, window;
    float cap;
    std::vector<int32_t> boundaries;
  };
  const Case c =
      GENERATE(Case{4, 2, 10, 999, 0, {0, 1, 1, 50, 181}}, Case{1, 1, 80, 999, 0, {0, 97, 100}},
               Case{2, 1, 24, 45, 2, {0, 3, 203}}, Case{1, 1, 256, 1, 0, {0, 2}}, Case{2, 2, 8, 9, 0, {0}});
  CAPTURE(c.heads, c.head_size, c.window);
  const int64_t tokens = c.boundaries.back();
  const int64_t count = tokens * c.heads * c.head_size;
  const int64_t stride = (c.heads + 2 * c.kv_heads) * c.head_size;
  const Floats qkv(tokens * stride, 1);
  const Floats output_grad(count, 2);
  const Matrix q{qkv.data(), stride};
  Attend call{.q = q,
              .k = q.from(0, c.heads * c.head_size),
              .v = q.from(0, (c.heads + c.kv_heads) * c.head_size),
              .boundaries = c.boundaries.data(),
              .sequences = std::ssize(c.boundaries) - 1,
              .heads = c.heads,
              .kv_heads = c.kv_heads,
              .head_size = c.head_size,
              .scale = 0.7F,
              .window = c.window,
              .cap = c.cap};
  const auto run = [&] {
    const Floats results(4 * count);
    const Floats log_sums(tokens * c.heads);
    float* const output = results.data();
    call.output = output;
    call.log_sums = log_sums.data();
    run_on_cpu(call);
    run_on_cpu(
        AttendBackward{call, output_grad.data(), output + count, output + 2 * count, output + 3 * count});
    return results.copy();
  };
  check_everywhere(run, attend_in_float64(call, output_grad.data()), 2e-5);
}

TEST_CASE("attention with shared keys and other values matches float64 on whole, padded heads") {
  const auto sizes = GENERATE(std::array<int64_t, 3>{70, 10, 23}, std::array<int64_t, 3>{3, 2, 90});
  const int64_t own = sizes[0];
  const int64_t shared = sizes[1];
  const int64_t value_size = sizes[2];
  constexpr int64_t kHeads = 3;
  const std::vector<int32_t> boundaries{0, 1, 104, 111};
  const int64_t items = boundaries.back() * kHeads;
  const int64_t key = own + shared;
  const int64_t pitch = own + value_size;
  const int64_t padded = std::max(key, value_size);
  const Floats q(items * key, 1);
  const Floats kv(items * pitch, 2);
  const Floats shared_k(boundaries.back() * shared, 3);
  const Floats output_grad(items * value_size, 4);

  std::vector<float> whole(4 * items * padded);  // q, k, v and the output's gradient.
  const auto head = [&](int64_t matrix, int64_t item) { return (matrix * items + item) * padded; };
  for (int64_t item = 0; item < items; ++item) {
    std::copy_n(q.data() + item * key, key, &whole[head(0, item)]);
    std::copy_n(kv.data() + item * pitch, own, &whole[head(1, item)]);
    std::copy_n(shared_k.data() + item / kHeads * shared, shared, &whole[head(1, item) + own]);
    std::copy_n(kv.data() + item * pitch + own, value_size, &whole[head(2, item)]);
    std::copy_n(output_grad.data() + item * value_size, value_size, &whole[head(3, item)]);
  }
  const auto matrix = [&](int64_t which) { return Matrix{&whole[head(which, 0)], kHeads * padded}; };
  Attend call{.q = matrix(0),
              .k = matrix(1),
              .v = matrix(2),
              .boundaries = boundaries.data(),
              .sequences = 3,
              .heads = kHeads,
              .kv_heads = kHeads,
              .head_size = padded,
              .scale = 0.7F,
              .window = 999};
  const std::vector<double> results = attend_in_float64(call, &whole[head(3, 0)]);
  std::vector<double> expected;
  const auto expect = [&](std::initializer_list<std::array<int64_t, 3>> parts) {
    for (int64_t item = 0; item < items; ++item) {
      for (const auto& [result, first, count] : parts)
        std::copy_n(&results[head(result, item) + first], count, std::back_inserter(expected));
    }
  };
  expect({{0, 0, value_size}});
  expect({{1, 0, key}});
  expect({{2, 0, own}, {3, 0, value_size}});
  expect({{2, own, shared}});

  call.q = {q.data(), kHeads * key};
  call.k = {kv.data(), kHeads * pitch};
  call.v = call.k.from(0, own);
  call.head_size = key;
  call.value_size = value_size;
  call.kv_pitch = pitch;
  call.shared_size = shared;
  call.shared_k = {shared_k.data(), shared};
  const auto run = [&] {
    const Floats all(std::ssize(expected));
    const Floats log_sums(items);
    float* const q_grad = all.data() + items * value_size;
    float* const kv_grad = q_grad + items * key;
    call.output = all.data();
    call.log_sums = log_sums.data();
    run_on_cpu(call);
    run_on_cpu(
        AttendBackward{call, output_grad.data(), q_grad, kv_grad, kv_grad + own, kv_grad + items * pitch});
    return all.copy();
  };
  check_everywhere(run, expected, 2e-5);
}

}  // namespace
}  // namespace peftrun::kernels
