#include "emulator/dry/known_work.hpp"

#include <algorithm>
#include <map>
#include <span>
#include <string_view>
#include <utility>

#include "kernels/api/packed_matmul.hpp"
#include "kernels/cuda/matmul_steps.hpp"

namespace emulator {
namespace {

namespace api = peftrun::kernels;
using api::cuda::MatmulSteps;

int64_t count_of(int64_t size, int64_t step) { return (size + step - 1) / step; }
int64_t padded_to(int64_t size, int64_t step) { return count_of(size, step) * step; }
int64_t element_bytes(api::Type type) { return type == api::Type::kFloat32 ? 4 : 2; }

// As many as can have rows.
int64_t used_experts(const api::ExpertRows& groups) { return std::min(groups.experts, groups.rows); }

// An expert's last step is half empty on average, and it has at least one.
int64_t padded_rows(const api::ExpertRows& groups, int64_t step) {
  if (groups.experts == 1) return padded_to(groups.rows, step);
  const int64_t experts = used_experts(groups);
  return std::max(experts * step, groups.rows + experts * (step - 1) / 2);
}

// Of one expert. Its tables of levels, a kilobyte at most, are left out.
int64_t stored_bytes(const api::PackedMatrix& matrix) {
  const int64_t count = matrix.rows * matrix.columns;
  const int64_t row_scales = matrix.row_scales == nullptr ? 0 : 4 * matrix.rows;
  if (matrix.encoding == api::Encoding::kDense) return row_scales + count * element_bytes(matrix.stored_type);
  if (matrix.encoding == api::Encoding::kInt8) return row_scales + count + 4 * matrix.rows;
  if (matrix.encoding == api::Encoding::kFourBit) {
    const int64_t blocks = count_of(count, api::kCodeBlock);
    const int64_t scales =
        matrix.scale_codes == nullptr ? 4 * blocks : blocks + 4 * count_of(blocks, api::kScaleBlock);
    return row_scales + count_of(count, 2) + scales;
  }
  const int64_t groups = count_of(matrix.rows, matrix.group_rows) * matrix.groups_per_row();
  const int64_t group_bytes = (matrix.scale_levels == nullptr ? element_bytes(matrix.stored_type) : 1) +
                              (matrix.zero_points == nullptr ? 0 : 1);
  return row_scales + matrix.rows * matrix.row_bytes() + groups * group_bytes +
         (matrix.column_groups == nullptr ? 0 : 4 * matrix.columns);
}

// The activations of a call. A gathered row counts each time that it is named.
class DistinctRows {
 public:
  void add(const api::Rows& rows, int64_t row_bytes) {
    int64_t& known = row_bytes_[{rows.data, rows.indices}];
    known = std::max(known, row_bytes);
    if (rows.indices != nullptr) row_bytes_[{nullptr, rows.indices}] = sizeof *rows.indices;
  }
  int64_t bytes(int64_t rows) const {
    int64_t sum = 0;
    for (const auto& [start, row_bytes] : row_bytes_) sum += rows * row_bytes;
    return sum;
  }

 private:
  std::map<std::pair<const void*, const void*>, int64_t> row_bytes_;
};

template <class Call>
KnownWork no_work(const Call& call) {
  return {.is_float32 = call.type == api::Type::kFloat32, .reads_offsets = call.groups.offsets != nullptr};
}

KnownWork work_of(const api::PackedMatmul& call, const MatmulSteps& steps) {
  KnownWork work = no_work(call);
  const int64_t experts = used_experts(call.groups);
  DistinctRows lefts;
  int term = 0;
  for (const auto& range : std::span(call.ranges, call.range_count)) {
    int64_t width = 0;
    for (; term < range.end_term; ++term) {
      const auto& [left, weights] = call.terms[term];
      const int64_t depth = call.transposed ? weights.rows : weights.columns;
      width = call.transposed ? weights.columns : weights.rows;
      lefts.add(left, depth * element_bytes(call.type));
      work.weight_bytes += experts * stored_bytes(weights);
      work.flops += 2 * padded_rows(call.groups, steps.rows) * padded_to(width, steps.columns) *
                    padded_to(depth, steps.depth);
    }
    work.bytes += call.groups.rows * width * element_bytes(call.type);
    if (range.bias != nullptr) work.bytes += experts * width * element_bytes(range.bias_type);
  }
  work.bytes += work.weight_bytes + lefts.bytes(call.groups.rows);
  return work;
}

KnownWork work_of(const api::AddOuterProducts& call) {
  KnownWork work = no_work(call);
  const MatmulSteps steps = work.is_float32 ? api::cuda::kFloat32Steps : api::cuda::kOuterProductSteps;
  DistinctRows factors;
  for (const auto& total : std::span(call.totals, call.count)) {
    factors.add(total.left, total.height * element_bytes(call.type));
    factors.add(total.right, total.width * element_bytes(call.type));
    const int64_t floats = 2 * total.height * total.width + (total.row_scales == nullptr ? 0 : total.height);
    work.bytes += 4 * used_experts(call.groups) * floats;
    work.flops += 2 * padded_to(std::min(total.height, total.width), steps.rows) *
                  padded_to(std::max(total.height, total.width), steps.columns) *
                  padded_rows(call.groups, steps.depth);
  }
  work.bytes += factors.bytes(call.groups.rows);
  return work;
}

KnownWork work_of(const api::ColumnDots& call) {
  KnownWork work = no_work(call);
  DistinctRows factors;
  for (const api::Rows& rows : {call.left, call.right})
    factors.add(rows, call.width * element_bytes(call.type));
  work.bytes = factors.bytes(call.groups.rows) + 4 * call.parts() * call.width;
  return work;
}

KnownWork work_of(const api::Unpack& call) {
  KnownWork work;
  for (const auto& piece : std::span(call.pieces, call.count)) {
    work.weight_bytes += stored_bytes(piece.matrix);
    work.bytes += piece.matrix.rows * piece.matrix.columns * element_bytes(call.type);
  }
  work.bytes += work.weight_bytes;
  return work;
}

}  // namespace

// Each of these kernels has its call as its first parameter.
std::optional<KnownWork> known_work(const char* mangled_name, void* const* arguments) {
  const std::string_view name = mangled_name;
  if (!name.starts_with("_ZN7peftrun")) return {};
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  const void* const call = arguments[0];
  if (has("12PackedMatmul")) {
    return work_of(*static_cast<const api::PackedMatmul*>(call),
                   has("multiply_many_rows")  ? api::cuda::kManyRowsSteps
                   : has("multiply_few_rows") ? api::cuda::kFewRowsSteps
                                              : api::cuda::kFloat32Steps);
  }
  if (has("16AddOuterProducts")) return work_of(*static_cast<const api::AddOuterProducts*>(call));
  if (has("10ColumnDots")) return work_of(*static_cast<const api::ColumnDots*>(call));
  if (has("6Unpack")) return work_of(*static_cast<const api::Unpack*>(call));
  return {};
}

}  // namespace emulator
