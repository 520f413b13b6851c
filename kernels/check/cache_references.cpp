#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "kernels/api/cached_attention.hpp"
#include "kernels/api/page_rows.hpp"
#include "kernels/check/references.hpp"

namespace peftrun::kernels::check {
namespace {

// Two sequences' caches, whose pages lie in reverse order, and the tokens that come to them. Heads and angles
// have so few bits that float32 rotates them exactly, which leaves one right way to round the result.
struct CacheCase {
  static constexpr int64_t kHeads = 2;
  static constexpr int64_t kOffset = 8;

  const Case& c;
  Trial& trial;
  std::array<int64_t, 2> lengths{c.rows / 3 + 1, c.rows};
  int64_t sequences = c.rows == 0 ? 0 : 2;
  int64_t window = c.has("window") ? c.rows / 2 + 1 : std::max<int64_t>(c.rows, 1);
  int64_t ring = divide_up(window, kPageTokens);
  bool keys_are_values = c.has("latent");
  int64_t planes = keys_are_values ? 1 : 2;
  int64_t page_size = kOffset + kHeads * planes * kPageTokens * c.width;
  int64_t pairs = c.has("unrotated") ? 0 : c.width / (c.has("partial") ? 5 : 2);
  int64_t stride = c.stride(kHeads * c.width);
  Array* pages = nullptr;
  const Array* keys = nullptr;
  const Array* values = nullptr;
  const Array* cos = nullptr;
  const Array* sin = nullptr;

  std::vector<double> coarse(int64_t count) const {
    std::vector<double> numbers = trial.random(count);
    for (double& number : numbers) number = std::round(number * 64) / 64;
    return numbers;
  }

  int64_t key_at(int64_t sequence, int64_t head, int64_t position) const {
    const int64_t page = sequences * ring - 1 - (sequence * ring + position / kPageTokens % ring);
    return page * page_size + kOffset + (planes * head * kPageTokens + position % kPageTokens) * c.width;
  }
  int64_t value_at(int64_t sequence, int64_t head, int64_t position) const {
    return key_at(sequence, head, position) + (planes - 1) * kPageTokens * c.width;
  }

  // All but the last `missing` tokens of each sequence are in the pages, and the rest is NaN.
  KeyValuePages make_pages(int64_t missing) {
    std::vector<double> cached(sequences * ring * page_size, std::numeric_limits<double>::quiet_NaN());
    for (int64_t item = 0; item < sequences * kHeads; ++item) {
      for (int64_t position = 0; position < lengths[item / kHeads] - missing; ++position) {
        std::ranges::copy(trial.random(c.width), &cached[key_at(item / kHeads, item % kHeads, position)]);
        std::ranges::copy(trial.random(c.width), &cached[value_at(item / kHeads, item % kHeads, position)]);
      }
    }
    const auto bytes = static_cast<int64_t>(size_of(format_of(c.type)));
    pages = &trial.array("pages", cached);
    std::vector<double> addresses;
    for (int64_t page = sequences * ring - 1; page >= 0; --page) {
      addresses.push_back(
          static_cast<double>(reinterpret_cast<intptr_t>(pages->data()) + page * page_size * bytes));
    }
    return {trial.array("table", addresses, Format::kInt64).data<void*>(),
            ring,
            kOffset,
            sequences,
            kHeads,
            c.width,
            keys_are_values};
  }

  NewTokens make_tokens(int64_t rows) {
    keys = &trial.array("keys", coarse(rows * stride));
    values = &trial.array("values", coarse(rows * stride));
    cos = &trial.array("cos", coarse(rows * pairs), Format::kFloat32);
    sin = &trial.array("sin", coarse(rows * pairs), Format::kFloat32);
    return {{keys->data(), stride}, {values->data(), stride}, cos->data<float>(), sin->data<float>(), pairs};
  }

  // Feature i of the head that begins at x[start].
  double rotated(const Array& x, int64_t start, int64_t row, int64_t i) const {
    if (i >= 2 * pairs) return x[start + i];
    const int64_t angle = row * pairs + i % pairs;
    const double across = i < pairs ? -x[start + i + pairs] : x[start + i - pairs];
    return round_to(format_of(c.type), x[start + i] * (*cos)[angle] + across * (*sin)[angle]);
  }

  void store(int64_t row, int64_t sequence, int64_t position, std::vector<double>& cached) const {
    for (int64_t head = 0; head < kHeads; ++head) {
      const int64_t start = row * stride + head * c.width;
      for (int64_t i = 0; i < c.width; ++i) {
        cached[key_at(sequence, head, position) + i] = rotated(*keys, start, row, i);
        if (!keys_are_values) cached[value_at(sequence, head, position) + i] = (*values)[start + i];
      }
    }
  }

  std::vector<double> read_pages() const {
    std::vector<double> cached(sequences * ring * page_size);
    for (int64_t i = 0; i < std::ssize(cached); ++i) cached[i] = (*pages)[i];
    return cached;
  }
  void expect_pages(const std::vector<double>& cached) const {
    for (int64_t i = 0; i < std::ssize(cached); ++i) pages->expect(i, cached[i]);
  }
};

}  // namespace

void gather_page_rows(const Backend& backend, const Case& c, Trial& trial) {
  CacheCase setup{c, trial};
  const KeyValuePages cache = setup.make_pages(0);
  const int64_t planes = 2 * CacheCase::kHeads;
  const int64_t count = c.rows == 0 ? 0 : 70;
  std::vector<double> drawn(count);
  for (double& position : drawn) position = std::floor(trial.uniform() * static_cast<double>(c.rows));
  const Array& positions = trial.array("positions", drawn, Format::kInt64);
  Array& y = trial.output("y", planes * count * c.width);
  backend.run(GatherPageRows{c.type, cache.table + (count > 0 ? cache.pages : 0), cache.offset, planes,
                             positions.data<int64_t>(), count, c.width, y.data()});

  for (int64_t row = 0; row < planes * count; ++row) {
    const int64_t plane = row / count;
    const auto position = static_cast<int64_t>(positions[row % count]);
    const int64_t start =
        plane % 2 == 0 ? setup.key_at(1, plane / 2, position) : setup.value_at(1, plane / 2, position);
    for (int64_t i = 0; i < c.width; ++i) y.expect(row * c.width + i, (*setup.pages)[start + i]);
  }
}

void fill_caches(const Backend& backend, const Case& c, Trial& trial) {
  CacheCase setup{c, trial};
  const auto [first, second] = setup.lengths;
  const KeyValuePages pages = setup.make_pages(c.rows);
  const NewTokens tokens = setup.make_tokens(first + second);
  const Array& boundaries = trial.array(
      "boundaries", {0, static_cast<double>(first), static_cast<double>(first + second)}, Format::kInt32);
  backend.run(FillCaches{c.type, pages, tokens, boundaries.data<int32_t>()});

  std::vector<double> cached = setup.read_pages();
  for (int64_t sequence = 0; sequence < setup.sequences; ++sequence) {
    for (int64_t position = 0; position < setup.lengths[sequence]; ++position)
      setup.store(sequence * first + position, sequence, position, cached);
  }
  setup.expect_pages(cached);
}

void attend_cached(const Backend& backend, const Case& c, Trial& trial) {
  CacheCase setup{c, trial};
  const bool is_borrowed = c.has("borrowed");
  const int64_t group = c.has("large group") ? 9 : c.has("grouped") ? 3 : 1;
  const int64_t heads = CacheCase::kHeads * group;
  const int64_t stride = c.stride(heads * c.width);
  const Array& queries = trial.array("queries", setup.coarse(setup.sequences * stride));
  const Array& sinks = trial.array("sinks", trial.random(heads, 3), Format::kFloat32);
  const Array& positions =
      trial.array("positions", {static_cast<double>(setup.lengths[0] - 1), static_cast<double>(c.rows - 1)},
                  Format::kInt64);
  Array& output = trial.output("output", setup.sequences * heads * c.width);
  AttendCached call{.type = c.type,
                    .cache = setup.make_pages(is_borrowed ? 0 : 1),
                    .tokens = setup.make_tokens(setup.sequences),
                    .positions = positions.data<int64_t>(),
                    .longest = c.rows,
                    .queries = {queries.data(), stride},
                    .group = group,
                    .scale = 1.5F / std::sqrt(static_cast<float>(c.width)),
                    .cap = c.has("capped") ? 2.5F : 0,
                    .window = setup.window,
                    .sinks = c.has("sinks") ? sinks.data<float>() : nullptr,
                    .output = output.data()};
  call.is_chunked = c.has("chunked");
  if (is_borrowed) call.tokens.keys = call.tokens.values = {};
  Array& scratch = trial.output("scratch", call.scratch_floats(), Format::kFloat32);
  for (int64_t i = 0; i < call.scratch_floats(); ++i) scratch.expect(i, {.rule = Expected::Rule::kAnything});
  call.scratch = scratch.data<float>();
  backend.run(call);

  std::vector<double> cached = setup.read_pages();
  for (int64_t sequence = 0; sequence < setup.sequences && !is_borrowed; ++sequence)
    setup.store(sequence, sequence, setup.lengths[sequence] - 1, cached);
  setup.expect_pages(cached);
  for (int64_t item = 0; item < setup.sequences * heads; ++item) {
    const int64_t sequence = item / heads;
    const int64_t head = item % heads;
    const int64_t length = setup.lengths[sequence];
    std::vector<double> query(c.width);
    for (int64_t i = 0; i < c.width; ++i)
      query[i] = setup.rotated(queries, sequence * stride + head * c.width, sequence, i);
    double sum = c.has("sinks") ? std::exp(sinks[head]) : 0;
    double score_error = 0;
    std::vector<double> totals(c.width);
    std::vector<double> magnitudes(c.width);
    const int64_t seen = call.is_chunked ? (length - 1) % setup.window + 1 : std::min(length, setup.window);
    for (int64_t position = length - seen; position < length; ++position) {
      const double* key = &cached[setup.key_at(sequence, head / group, position)];
      const double* value = &cached[setup.value_at(sequence, head / group, position)];
      double score = 0;
      double magnitude = 0;
      for (int64_t i = 0; i < c.width; ++i) {
        score += call.scale * query[i] * key[i];
        magnitude += std::abs(call.scale * query[i] * key[i]);
      }
      score_error = std::max(score_error, magnitude * sum_error(c.width) + call.cap * 8 * kRoundoff);
      const double weight = std::exp(call.cap > 0 ? call.cap * std::tanh(score / call.cap) : score);
      sum += weight;
      for (int64_t i = 0; i < c.width; ++i) {
        totals[i] += weight * value[i];
        magnitudes[i] += weight * std::abs(value[i]);
      }
    }
    // A score's error is a relative one of its weight, and of their sum.
    const double error = 2 * (score_error + sum_error(length));
    for (int64_t i = 0; i < c.width; ++i)
      output.expect(item * c.width + i, totals[i] / sum, magnitudes[i] / sum * error);
  }
}

}  // namespace peftrun::kernels::check
