#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/api/packed_matmul.hpp"
#include "kernels/check/references.hpp"
#include "kernels/check/stored_matrix.hpp"

namespace peftrun::kernels::check {
namespace {

// With "experts": none of the rows, most, one, none, and the rest.
struct RowGroups {
  std::vector<int64_t> offsets;
  ExpertRows call;

  RowGroups(const Case& c, Trial& trial) : offsets{0, c.rows}, call{c.rows} {
    if (!c.has("experts")) return;
    const int64_t most = c.rows * 7 / 8;
    const int64_t one_more = std::min(most + 1, c.rows);
    offsets = {0, 0, most, one_more, one_more, c.rows};
    // More experts than a warp has lanes, in a case whose matrices are small.
    if (c.rows > PackedMatmul::kFewRows && c.width % 2 == 1) {
      offsets.pop_back();
      for (int64_t i = 1; i <= 40; ++i) offsets.push_back(one_more + (c.rows - one_more) * i / 40);
    }
    call.experts = std::ssize(offsets) - 1;
    call.offsets = trial.array("offsets", {offsets.begin(), offsets.end()}, Format::kInt32).data<int32_t>();
  }
};

// Random activations. With indices, several rows are the same stored one.
class Activations {
 public:
  Activations(const Case& c, Trial& trial, const char* name, int64_t width, bool has_indices)
      : stride_(c.stride(width)) {
    const int64_t stored = has_indices ? divide_up(c.rows, 2) : c.rows;
    values_ = &trial.array(name, trial.random(stored == 0 ? 0 : (stored - 1) * stride_ + width));
    if (!has_indices) return;
    std::vector<double> indices(c.rows);
    for (double& index : indices) index = std::floor(static_cast<double>(stored) * trial.uniform());
    indices_ = &trial.array("indices", indices, Format::kInt64);
  }

  Rows rows() const {
    return {values_->data(), stride_, indices_ == nullptr ? nullptr : indices_->data<int64_t>()};
  }
  double at(int64_t row, int64_t column) const {
    return (
        *values_)[(indices_ == nullptr ? row : static_cast<int64_t>((*indices_)[row])) * stride_ + column];
  }

 private:
  int64_t stride_;
  const Array* values_;
  const Array* indices_ = nullptr;
};

struct Sum {
  double value = 0;
  double magnitude = 0;
  int64_t terms = 0;

  void add(double term) {
    value += term;
    magnitude += std::abs(term);
    ++terms;
  }
  Expected expected() const { return {value, magnitude * sum_error(terms)}; }
};

// The other sizes are as ragged as the case's width, or as round.
bool is_round(const Case& c) { return c.width % 32 == 0; }
int64_t lora_rank(const Case& c) { return is_round(c) ? 16 : 3; }

// The outputs of one of a matmul's layers.
int64_t layer_width(const Case& c, int layer) {
  if (c.has("thin") || c.width > 512) return lora_rank(c);
  if (!is_round(c)) return 21 - 8 * layer;
  return layer > 0 && !c.has("transposed") ? 32 : c.has("wide result") ? 192 : 64;
}

struct MatmulTerm {
  Activations left;
  StoredMatrix weights;

  void add_to(Sum& sum, bool transposed, int64_t expert, int64_t row, int64_t column) const {
    const PackedMatrix& shape = weights.packed;
    const double* matrix = weights.weights.data() + expert * shape.rows * shape.columns;
    for (int64_t i = 0; i < (transposed ? shape.rows : shape.columns); ++i)
      sum.add(left.at(row, i) * matrix[transposed ? i * shape.columns + column : column * shape.columns + i]);
  }
};

struct MatmulRange {
  int64_t width = 0;
  std::vector<MatmulTerm> terms;
  const Array* bias = nullptr;  // [experts, width]
};

// Layers that share an input have a range each. In its gradient, they are the terms of one.
std::vector<MatmulRange> make_ranges(const Case& c, Trial& trial, int64_t experts) {
  const bool transposed = c.has("transposed");
  const int layers = c.has("three layers") ? 3 : c.has("two layers") ? 2 : 1;
  Case adapter = c;
  adapter.variant = c.has("scaled") ? "dense, float32, scaled" : "dense, float32, factor";
  std::vector<MatmulRange> ranges;
  Activations x(c, trial, "left", c.width, c.has("indices"));
  for (int layer = 0; layer < layers; ++layer) {
    if (layer == 0 || !transposed) ranges.push_back({layer_width(c, layer)});
    if (layer > 0 && transposed) x = Activations(c, trial, "left", c.width, c.has("indices"));
    MatmulRange& range = ranges.back();
    const auto matrix = [&](const Case& encoding, int64_t depth) {
      return StoredMatrix::make(encoding, trial, transposed ? depth : range.width,
                                transposed ? range.width : depth, experts);
    };
    range.terms.push_back({x, matrix(c, c.width)});
    // The second layer has no adapter, and no bias.
    if (layer == 1) continue;
    if (c.has("low rank"))
      range.terms.push_back(
          {Activations(c, trial, "low", lora_rank(c), false), matrix(adapter, lora_rank(c))});
    if (c.has("bias")) {
      range.bias = &trial.array("bias", trial.random(experts * range.width),
                                c.has("float bias") ? Format::kFloat32 : Format::kBFloat16);
    }
  }
  return ranges;
}

}  // namespace

void unpack(const Backend& backend, const Case& c, Trial& trial) {
  struct Piece {
    StoredMatrix matrix;
    Array* weights;
  };
  std::vector<Piece> pieces;
  Unpack call{c.type};
  const auto add = [&](const Case& encoding, int64_t rows, int64_t columns) {
    const int64_t stride = c.stride(columns);
    Array& weights = trial.output("weights", rows == 0 ? 0 : (rows - 1) * stride + columns);
    pieces.push_back({StoredMatrix::make(encoding, trial, rows, columns), &weights});
    call.pieces[call.count++] = {pieces.back().matrix.packed, weights.data(), stride};
  };
  add(c, c.rows, c.width);
  if (c.has("pieces")) {
    Case adapter = c;
    adapter.variant = "dense, float32, scaled";
    add(c, c.rows / 3, c.width);
    add(adapter, c.rows, lora_rank(c));
  }
  backend.run(call);

  for (const auto& [matrix, weights] : pieces) {
    const int64_t columns = matrix.packed.columns;
    for (int64_t i = 0; i < std::ssize(matrix.weights); ++i)
      weights->expect(i / columns * c.stride(columns) + i % columns, matrix.weights[i]);
  }
}

void packed_matmul(const Backend& backend, const Case& c, Trial& trial) {
  const RowGroups groups(c, trial);
  const std::vector<MatmulRange> ranges = make_ranges(c, trial, groups.call.experts);
  PackedMatmul call{.type = c.type, .groups = groups.call, .transposed = c.has("transposed")};
  int terms = 0;
  int64_t width = 0;
  for (const MatmulRange& range : ranges) {
    for (const MatmulTerm& term : range.terms) call.terms[terms++] = {term.left.rows(), term.weights.packed};
    const bool is_float = c.has("float bias");
    call.ranges[call.range_count++] = {terms, range.bias == nullptr ? nullptr : range.bias->data(),
                                       is_float ? Type::kFloat32 : Type::kBFloat16,
                                       range.width * (is_float ? 4 : 2)};
    width += range.width;
  }
  call.y_stride = c.stride(width);
  Array& y = trial.output("y", c.rows == 0 ? 0 : (c.rows - 1) * call.y_stride + width);
  call.y = y.data();
  backend.run(call);

  for (int64_t expert = 0; expert < groups.call.experts; ++expert) {
    for (int64_t row = groups.offsets[expert]; row < groups.offsets[expert + 1]; ++row) {
      int64_t place = row * call.y_stride;
      for (const MatmulRange& range : ranges) {
        for (int64_t column = 0; column < range.width; ++column) {
          Sum sum;
          for (const MatmulTerm& term : range.terms) term.add_to(sum, call.transposed, expert, row, column);
          if (range.bias != nullptr) sum.add((*range.bias)[expert * range.width + column]);
          y.expect(place++, sum.expected());
        }
      }
    }
  }
}

void add_outer_products(const Backend& backend, const Case& c, Trial& trial) {
  struct Total {
    Activations left;
    Activations right;
    Array* values;
    const Array* row_scales;
  };
  const RowGroups groups(c, trial);
  const int64_t experts = groups.call.experts;
  AddOuterProducts call{c.type, groups.call};
  std::vector<Total> totals;
  const auto add = [&](int64_t height, int64_t width, bool is_scaled) {
    const int64_t expert_stride = c.stride(height * width);
    const Total& total = totals.emplace_back(Total{
        Activations(c, trial, "left", height, c.has("indices") && height > width),
        Activations(c, trial, "right", width, c.has("indices") && height <= width),
        &trial.array("values", trial.random((experts - 1) * expert_stride + height * width),
                     Format::kFloat32),
        is_scaled ? &trial.array("row_scales", trial.random(experts * height), Format::kFloat32) : nullptr});
    call.totals[call.count++] = {total.left.rows(),
                                 total.right.rows(),
                                 height,
                                 width,
                                 total.values->data<float>(),
                                 expert_stride,
                                 c.has("scaled") ? 0.7F : 1,
                                 is_scaled ? total.row_scales->data<float>() : nullptr};
  };
  // The shapes of A and B.
  const int64_t rank = lora_rank(c) * (c.has("high rank") ? 5 : 1);
  add(rank, c.width, false);
  if (!c.has("high rank")) add(c.width, rank, c.has("scaled"));
  backend.run(call);

  for (int index = 0; index < call.count; ++index) {
    const AddOuterProducts::Total& shape = call.totals[index];
    const auto& [left, right, values, row_scales] = totals[index];
    for (int64_t expert = 0; expert < experts; ++expert) {
      if (groups.offsets[expert] == groups.offsets[expert + 1]) continue;
      for (int64_t i = 0; i < shape.height; ++i) {
        const double scale =
            shape.factor * (row_scales == nullptr ? 1 : (*row_scales)[expert * shape.height + i]);
        for (int64_t j = 0; j < shape.width; ++j) {
          const int64_t place = expert * shape.expert_stride + i * shape.width + j;
          Sum sum;
          sum.add((*values)[place]);
          for (int64_t row = groups.offsets[expert]; row < groups.offsets[expert + 1]; ++row)
            sum.add(scale * left.at(row, i) * right.at(row, j));
          values->expect(place, sum.expected());
        }
      }
    }
  }
}

void column_dots(const Backend& backend, const Case& c, Trial& trial) {
  const RowGroups groups(c, trial);
  const Activations left(c, trial, "left", c.width, false);
  const Activations right(c, trial, "right", c.width, false);
  ColumnDots call{c.type, groups.call, left.rows(), right.rows(), c.width};
  Array& dots = trial.output("dots", call.parts() * c.width, Format::kFloat32);
  call.dots = dots.data<float>();
  backend.run(call);

  const auto first_row = [&](int64_t part) {
    return c.has("experts") ? groups.offsets[part] : std::min(part * ColumnDots::kPartRows, c.rows);
  };
  for (int64_t part = 0; part < call.parts(); ++part) {
    for (int64_t column = 0; column < c.width; ++column) {
      Sum sum;
      for (int64_t row = first_row(part); row < first_row(part + 1); ++row)
        sum.add(left.at(row, column) * right.at(row, column));
      dots.expect(part * c.width + column, sum.expected());
    }
  }
}

}  // namespace peftrun::kernels::check
