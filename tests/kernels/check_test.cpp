#include "kernels/check/check.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <limits>
#include <map>
#include <stdexcept>

#include "kernels/api/activation.hpp"
#include "kernels/api/cached_attention.hpp"
#include "kernels/api/channel_delta_rule.hpp"
#include "kernels/api/convolution.hpp"
#include "kernels/api/delta_rule.hpp"
#include "kernels/api/divergence.hpp"
#include "kernels/api/dora_scales.hpp"
#include "kernels/api/dropout.hpp"
#include "kernels/api/gated_convolution.hpp"
#include "kernels/api/mix_rows.hpp"
#include "kernels/api/norm.hpp"
#include "kernels/api/packed_matmul.hpp"
#include "kernels/api/page_rows.hpp"
#include "kernels/api/quantized.hpp"
#include "kernels/api/rotary.hpp"
#include "kernels/api/sampling.hpp"
#include "kernels/api/scale_columns.hpp"
#include "kernels/api/softmax.hpp"
#include "kernels/api/ssd.hpp"
#include "kernels/api/streams.hpp"
#include "kernels/check/compare.hpp"
#include "kernels/cpu/backend.hpp"

namespace peftrun::kernels::check {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

TEST_CASE("the 16-bit formats round to nearest even") {
  CHECK(round_to(Format::kBFloat16, 257) == 256);
  CHECK(round_to(Format::kBFloat16, 259) == 260);
  CHECK(round_to(Format::kBFloat16, -257.001) == -258);
  CHECK(round_to(Format::kBFloat16, 511) == 512);
  CHECK(round_to(Format::kFloat16, 2049) == 2048);
  CHECK(round_to(Format::kFloat16, 65519) == 65504);
  CHECK(round_to(Format::kFloat16, 65520) == kInfinity);
  CHECK(round_to(Format::kFloat16, 0x1p-25) == 0);
  CHECK(round_to(Format::kFloat16, 0x3p-25) == 0x1p-23);
}

TEST_CASE("the comparison fails on NaN, a wrong size and a wrong rounding") {
  CHECK(compare(Format::kFloat32, {1, 2.25}, {{1}, {2, 0.5}}).empty());
  CHECK(compare(Format::kFloat32, {1, 2.75}, {{1}, {2, 0.5}}) == "element 1 is 2.75, not 2 within 0.5");
  CHECK(compare(Format::kFloat32, {1}, {{1}, {2}}) == "1 elements, not 2");
  CHECK(compare(Format::kFloat32, {1, 2}, {{1}}) == "2 elements, not 1");
  CHECK_FALSE(compare(Format::kFloat32, {kNan}, {{1, kInfinity}}).empty());
  CHECK_FALSE(compare(Format::kFloat32, {1}, {{kNan}}).empty());
  CHECK_FALSE(compare(Format::kFloat32, {1}, {{1, kNan}}).empty());
  CHECK_FALSE(compare(Format::kFloat32, {1}, {{.rule = Expected::Rule::kNotFinite}}).empty());
  CHECK(compare(Format::kBFloat16, {258}, {{257.5, 0.01}}).empty());
  CHECK_FALSE(compare(Format::kBFloat16, {256}, {{257.5, 0.01}}).empty());
}

// The CPU back end, with a different mistake in each kernel but the last.
Backend faulty_backend() {
  const Backend& cpu = cpu_backend();
  Backend faulty;
  faulty.add<Quantize4Bit>([&cpu](const Quantize4Bit& call) {
    cpu.run(call);
    if (call.count % 2 != 0) call.codes[call.count / 2] |= 7U;
  });
  faulty.add<Unpack>([&cpu](Unpack call) {
    call.pieces[0].matrix.column_groups = nullptr;
    cpu.run(call);
  });
  faulty.add<PackedMatmul>([&cpu](PackedMatmul call) {
    call.ranges[0].bias_expert_bytes = 0;
    cpu.run(call);
  });
  faulty.add<AddOuterProducts>([&cpu](AddOuterProducts call) {
    call.totals[1].row_scales = nullptr;
    cpu.run(call);
  });
  faulty.add<ColumnDots>([&cpu](ColumnDots call) {
    if (call.groups.rows > ColumnDots::kPartRows) --call.groups.rows;
    cpu.run(call);
  });
  faulty.add<Norm>([&cpu](const Norm& call) {
    Norm other_epsilon = call;
    other_epsilon.epsilon *= 1.01F;
    cpu.run(other_epsilon);
  });
  faulty.add<NormBackward>([&cpu](const NormBackward& call) {
    cpu.run(call);
    if (call.width > 0) static_cast<char*>(call.x_grad)[-1] = 0;
  });
  faulty.add<Rotary>([&cpu](const Rotary& call) {
    Rotary dense = call;
    dense.stride = call.heads * call.head_size;
    cpu.run(dense);
  });
  faulty.add<Activate>([&cpu](const Activate& call) {
    Activate one_gelu = call;
    if (call.activation == Activation::kGelu) one_gelu.activation = Activation::kGeluTanh;
    cpu.run(one_gelu);
  });
  faulty.add<ActivateBackward>([&cpu](const ActivateBackward& call) {
    if (reinterpret_cast<uintptr_t>(call.x_grad) % 16 == 0) cpu.run(call);
  });
  faulty.add<Xielu>([&cpu](Xielu call) {
    const XieluCoefficients mistaken{call.coefficients->positive, call.coefficients->negative,
                                     call.coefficients->beta, 0};
    call.coefficients = &mistaken;
    cpu.run(call);
  });
  faulty.add<XieluBackward>([&cpu](XieluBackward call) {
    std::swap(call.x, call.y_grad);
    cpu.run(call);
  });
  faulty.add<ClampedSwiglu>([&cpu](ClampedSwiglu call) {
    call.clamp.limit *= 2;
    cpu.run(call);
  });
  faulty.add<ClampedSwigluBackward>([&cpu](ClampedSwigluBackward call) {
    call.clamp.alpha = 1;
    cpu.run(call);
  });
  faulty.add<Dropout>([&cpu](const Dropout& call) {
    cpu.run(call);
    if (call.rows > 0) const_cast<uint64_t*>(call.row_keys)[0] = 0;
  });
  faulty.add<DoraScales>([&cpu](DoraScales call) {
    call.magnitude_stride = call.width;
    cpu.run(call);
  });
  faulty.add<ScaleColumns>([&cpu](const ScaleColumns& call) {
    ScaleColumns wider = call;
    if (call.width == 1) wider.width = 2;
    cpu.run(wider);
  });
  faulty.add<ScaleColumnsBackward>([&cpu](const ScaleColumnsBackward& call) {
    cpu.run(call);
    if (call.rows > kScaleGradRows) call.scale_grad_parts[call.width] *= 1.0001F;
  });
  faulty.add<AttentionWeights>([&cpu](const AttentionWeights& call) {
    AttentionWeights wider = call;
    ++wider.window;
    cpu.run(wider);
  });
  faulty.add<FillCaches>([&cpu](FillCaches call) {
    call.tokens.pairs = 0;
    cpu.run(call);
  });
  faulty.add<AttendCached>([&cpu](AttendCached call) {
    call.window = call.cache.room();
    cpu.run(call);
  });
  faulty.add<GatherPageRows>([&cpu](GatherPageRows call) {
    call.offset = 0;
    cpu.run(call);
  });
  faulty.add<MixStreams>([&cpu](MixStreams call) {
    call.gates = call.x;
    cpu.run(call);
  });
  faulty.add<MixStreamsBackward>([&cpu](MixStreamsBackward call) {
    call.x = call.gates;
    cpu.run(call);
  });
  faulty.add<AddToStreams>([&cpu](AddToStreams call) {
    call.update = call.x;
    cpu.run(call);
  });
  faulty.add<AddToStreamsBackward>([&cpu](AddToStreamsBackward call) {
    call.update = call.y_grad;
    cpu.run(call);
  });
  faulty.add<MixRows>([&cpu](const MixRows& call) {
    MixRows unweighted = call;
    unweighted.weights = nullptr;
    cpu.run(unweighted);
  });
  faulty.add<MixRowsBackward>(
      [](const MixRowsBackward& /*call*/) { throw std::runtime_error("no such device"); });
  faulty.add<SsdScan>([&cpu](SsdScan call) {
    call.states = nullptr;
    cpu.run(call);
  });
  faulty.add<SsdScanBackward>([&cpu](const SsdScanBackward& call) {
    cpu.run(call);
    if (call.in.tokens > 2 * kSsdChunk) call.step_grad[kSsdChunk] *= 1.01F;
  });
  faulty.add<Convolve>([&cpu](const Convolve& call) {
    const int32_t whole[] = {0, static_cast<int32_t>(call.rows)};
    Convolve leaking = call;
    leaking.boundaries = whole;
    leaking.sequences = 1;
    cpu.run(leaking);
  });
  faulty.add<ConvolveBackward>([&cpu](const ConvolveBackward& call) {
    ConvolveBackward swapped = call;
    swapped.x = call.y_grad;
    cpu.run(swapped);
  });
  faulty.add<GatedConvolve>([&cpu](GatedConvolve call) {
    call.in.taps = std::min(call.in.taps, kConvolutionTaps);
    cpu.run(call);
  });
  faulty.add<GatedConvolveBackward>([&cpu](GatedConvolveBackward call) {
    call.in.bias = nullptr;
    cpu.run(call);
  });
  faulty.add<ChannelDeltaRule>(
      [&cpu](const ChannelDeltaRule& call) { cpu.run(static_cast<const DeltaRule&>(call)); });
  faulty.add<ChannelDeltaRuleBackward>([&cpu](const ChannelDeltaRuleBackward& call) {
    cpu.run(call);
    if (call.in.tokens > 2 * kDeltaChunk) std::swap(call.log_decay_grad[600], call.log_decay_grad[601]);
  });
  faulty.add<DeltaRule>([&cpu](const DeltaRule& call) {
    const int32_t whole[] = {0, static_cast<int32_t>(call.in.tokens)};
    DeltaRule leaking = call;
    leaking.in.boundaries = whole;
    leaking.in.sequences = 1;
    cpu.run(leaking);
  });
  faulty.add<DeltaRuleBackward>([&cpu](const DeltaRuleBackward& call) {
    cpu.run(call);
    if (call.in.tokens > 2 * kDeltaChunk) call.log_decay_grad[kDeltaChunk] *= 1.001F;
  });
  faulty.add<SampleTokens>([&cpu](SampleTokens call) {
    call.least = nullptr;
    cpu.run(call);
  });
  faulty.add<DivergenceSlice>([&cpu](DivergenceSlice call) {
    if (is_mixture(call.beta)) call.beta = 1 - call.beta;
    cpu.run(call);
  });
  faulty.add<SoftmaxSlice>([&cpu](const SoftmaxSlice& call) { cpu.run(call); });
  return faulty;
}

TEST_CASE("planted mistakes fail in every type, and the result says where") {
  const std::map<std::string, std::string> details{
      {"quantize_4bit", "codes: element 0"},
      {"unpack", "shuffled): weights: element"},
      {"packed_matmul", "experts, bias): y: element"},
      {"add_outer_products", "padded): values: element"},
      {"column_dots", "530 x 32 (plain): dots: element 64"},
      {"norm", "element"},
      {"norm_backward", "x_grad: written before its start"},
      {"rotary", "(backward, padded, partial): x: element"},
      {"activate", "(erf, extreme): y: element"},
      {"attention_weights", "window): scores: element"},
      {"fill_caches", "pages: element"},
      {"attend_cached", "odd stride): output: element"},
      {"gather_page_rows", "y: element"},
      {"mix_streams", "y: element"},
      {"mix_streams_backward", "gates_grad: element"},
      {"add_to_streams", "y: element"},
      {"add_to_streams_backward", "weights_grad: element"},
      {"mix_rows", "(weighted): y: element"},
      {"mix_rows_backward", "no such device"},
      {"activate_backward", "array 2 misaligned"},
      {"xielu", "y: element"},
      {"xielu_backward", "x_grad: element"},
      {"clamped_swiglu", "y: element"},
      {"clamped_swiglu_backward", "x_grad: element"},
      {"dropout", "row_keys: changed"},
      {"dora_scales", "scales: element 7"},
      {"scale_columns", ": written past its end"},
      {"scale_columns_backward", "scale_grad_parts: element 33"},
      {"ssd_scan", "states): "},
      {"ssd_scan_backward", "step_grad: element 64"},
      {"convolve", "3 x 7 (packed): y: element 7"},
      {"convolve_backward", "x_grad: element 0"},
      {"gated_convolve", "long): y: element"},
      {"gated_convolve_backward", "bias long): x_grad: element"},
      {"channel_delta_rule", "4 x 5 (by channel): output: element"},
      {"channel_delta_rule_backward", "log_decay_grad: element 600"},
      {"delta_rule", "states): output: element"},
      {"delta_rule_backward", "log_decay_grad: element 64"},
      {"sample_tokens", "(least, capped): tokens: element"},
      {"divergence_slice", "(mixture, later, capped): teacher: element"},
      {"softmax_slice", "cases"},
  };
  HostMemory memory;
  const std::vector<CheckResult> results = check_backend(faulty_backend(), memory);
  REQUIRE(results.size() == 3 * details.size());
  for (const CheckResult& result : results) {
    INFO(result.name);
    const std::string kernel = result.name.substr(0, result.name.find(' '));
    CHECK(result.ok == (kernel == "softmax_slice"));
    CHECK_THAT(result.detail, ContainsSubstring(details.at(kernel)));
  }
}

TEST_CASE("a kernel that a back end lacks fails its check") {
  HostMemory memory;
  const std::vector<CheckResult> results = check_backend(Backend(), memory);
  REQUIRE_FALSE(results.empty());
  for (const CheckResult& result : results) {
    INFO(result.name);
    CHECK_FALSE(result.ok);
    CHECK_THAT(result.detail, ContainsSubstring("has no kernel for"));
  }
}

}  // namespace
}  // namespace peftrun::kernels::check
