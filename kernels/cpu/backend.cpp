#include "kernels/cpu/backend.hpp"

#include "kernels/cpu/packed.hpp"
#include "kernels/cpu/parallel.hpp"
#include "kernels/cpu/targets.hpp"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/backend.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/activation-inl.hpp"
#include "kernels/cpu/cached_attention-inl.hpp"
#include "kernels/cpu/channel_delta_rule-inl.hpp"
#include "kernels/cpu/channel_delta_rule_backward-inl.hpp"
#include "kernels/cpu/convolution-inl.hpp"
#include "kernels/cpu/delta_rule-inl.hpp"
#include "kernels/cpu/delta_rule_backward-inl.hpp"
#include "kernels/cpu/divergence-inl.hpp"
#include "kernels/cpu/elementwise-inl.hpp"
#include "kernels/cpu/gated_convolution-inl.hpp"
#include "kernels/cpu/mix_rows-inl.hpp"
#include "kernels/cpu/norm-inl.hpp"
#include "kernels/cpu/quantized-inl.hpp"
#include "kernels/cpu/sampling-inl.hpp"
#include "kernels/cpu/scale_columns-inl.hpp"
#include "kernels/cpu/softmax-inl.hpp"
#include "kernels/cpu/ssd-inl.hpp"
#include "kernels/cpu/ssd_backward-inl.hpp"
#include "kernels/cpu/streams-inl.hpp"

namespace peftrun::kernels::HWY_NAMESPACE {

// Assigns a call's items to the threads. One thread computes all of an item, so their number changes no
// result. Each `compute` takes its call by value: the compiler then knows that no store changes the fields.
template <class Call>
void run_parallel(const Call& call, int64_t items, int64_t elements_per_item) {
  parallel_for(items, elements_per_item, [&call](int64_t begin, int64_t end) {
    switch (call.type) {
      case Type::kFloat32:
        return compute<float>(call, begin, end);
      case Type::kBFloat16:
        return compute<hwy::bfloat16_t>(call, begin, end);
      case Type::kFloat16:
        return compute<hwy::float16_t>(call, begin, end);
    }
  });
}

template <class Call>
void add_by_rows(Backend& backend) {
  backend.add<Call>([](const Call& call) { run_parallel(call, call.rows, call.width); });
}

Backend make_backend() {
  Backend backend;
  backend.add<Quantize4Bit>(
      [](const Quantize4Bit& call) { run_parallel(call, hwy::DivCeil(call.count, kCodeBlock), kCodeBlock); });
  add_packed_kernels(backend);
  add_by_rows<Norm>(backend);
  add_by_rows<NormBackward>(backend);
  backend.add<Rotary>([](const Rotary& call) { run_parallel(call, call.rows, call.heads * call.head_size); });
  backend.add<Activate>([](const Activate& call) { run_parallel(call, call.rows, 2 * call.width); });
  backend.add<ActivateBackward>(
      [](const ActivateBackward& call) { run_parallel(call, call.rows, 2 * call.width); });
  add_by_rows<Xielu>(backend);
  add_by_rows<XieluBackward>(backend);
  add_by_rows<ClampedSwiglu>(backend);
  add_by_rows<ClampedSwigluBackward>(backend);
  add_by_rows<Dropout>(backend);
  backend.add<DoraScales>(
      [](const DoraScales& call) { run_parallel(call, call.experts * call.width, 8 * call.rank); });
  add_by_rows<ScaleColumns>(backend);
  backend.add<ScaleColumnsBackward>([](const ScaleColumnsBackward& call) {
    const int64_t tiles =
        hwy::DivCeil(call.rows, kScaleGradRows) * hwy::DivCeil(call.width, kScaleGradColumns);
    run_parallel(call, tiles, std::min(call.rows, kScaleGradRows) * std::min(call.width, kScaleGradColumns));
  });
  add_by_rows<SoftmaxSlice>(backend);
  add_by_rows<SampleTokens>(backend);
  add_by_rows<DivergenceSlice>(backend);
  add_by_rows<AttentionWeights>(backend);
  backend.add<FillCaches>([](const FillCaches& call) {
    run_parallel(call, call.cache.sequences * call.cache.kv_heads, call.cache.room() * call.cache.head_size);
  });
  backend.add<AttendCached>([](const AttendCached& call) { attend_cached(call); });
  add_by_rows<MixStreams>(backend);
  add_by_rows<MixStreamsBackward>(backend);
  add_by_rows<AddToStreams>(backend);
  add_by_rows<AddToStreamsBackward>(backend);
  backend.add<MixRows>([](const MixRows& call) { run_parallel(call, call.rows, call.top_k * call.width); });
  backend.add<MixRowsBackward>(
      [](const MixRowsBackward& call) { run_parallel(call, call.rows, call.top_k * call.width); });
  backend.add<SsdScan>([](const SsdScan& call) { run_by_head_batches<SsdForward>(call); });
  backend.add<SsdScanBackward>([](const SsdScanBackward& call) { ssd_scan_backward(call); });
  add_by_rows<Convolve>(backend);
  backend.add<ConvolveBackward>([](const ConvolveBackward& call) {
    const int64_t tiles =
        hwy::DivCeil(call.rows, kConvolutionTileRows) * hwy::DivCeil(call.width, kConvolutionTileColumns);
    run_parallel(call, tiles, kConvolutionTileRows * std::min(call.width, kConvolutionTileColumns));
  });
  add_by_rows<GatedConvolve>(backend);
  add_by_rows<GatedConvolveBackward>(backend);
  backend.add<ChannelDeltaRule>(
      [](const ChannelDeltaRule& call) { run_by_key_heads<DeltaForward<ChannelDeltaChunk>>(call); });
  backend.add<ChannelDeltaRuleBackward>(
      [](const ChannelDeltaRuleBackward& call) { run_by_key_heads<ChannelDeltaBackward>(call); });
  backend.add<DeltaRule>([](const DeltaRule& call) { run_by_key_heads<DeltaForward<DeltaChunk>>(call); });
  backend.add<DeltaRuleBackward>(
      [](const DeltaRuleBackward& call) { run_by_key_heads<DeltaBackward>(call); });
  return backend;
}

const Backend* backend() {
  static const Backend instance = make_backend();
  return &instance;
}

const char* instruction_set() { return hwy::TargetName(HWY_TARGET); }

}  // namespace peftrun::kernels::HWY_NAMESPACE

#if HWY_ONCE
namespace peftrun::kernels {

HWY_EXPORT(backend);
HWY_EXPORT(instruction_set);

const Backend& cpu_backend() { return *HWY_DYNAMIC_DISPATCH(backend)(); }

const char* cpu_instruction_set() { return HWY_DYNAMIC_DISPATCH(instruction_set)(); }

}  // namespace peftrun::kernels
#endif
