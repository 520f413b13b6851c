#include "kernels/cpu/backend.hpp"

#include "kernels/cpu/parallel.hpp"
#include "kernels/cpu/targets.hpp"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/backend.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/activation-inl.hpp"
#include "kernels/cpu/elementwise-inl.hpp"
#include "kernels/cpu/mix_rows-inl.hpp"
#include "kernels/cpu/norm-inl.hpp"
#include "kernels/cpu/quantized-inl.hpp"
#include "kernels/cpu/scale_columns-inl.hpp"
#include "kernels/cpu/softmax-inl.hpp"

namespace peftrun::kernels::HWY_NAMESPACE {

// Deals a call's items to the threads. One thread computes all of an item, so their number changes no result.
// Each `compute` takes its call by value: the compiler then knows that no store changes the fields.
template <class Call>
void deal(const Call& call, int64_t items, int64_t elements_per_item) {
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

class CpuBackend final : public Backend {
 public:
  void run(const Quantize4Bit& call) const override {
    deal(call, hwy::DivCeil(call.count, kCodeBlock), kCodeBlock);
  }
  void run(const Dequantize4Bit& call) const override {
    deal(call, hwy::DivCeil(call.count, kCodeBlock), kCodeBlock);
  }
  void run(const DequantizeInt8& call) const override { deal(call, call.rows, call.width); }
  void run(const Norm& call) const override { deal(call, call.rows, call.width); }
  void run(const NormBackward& call) const override { deal(call, call.rows, call.width); }
  void run(const Rotary& call) const override { deal(call, call.rows, call.heads * call.head_size); }
  void run(const Activate& call) const override { deal(call, call.rows, 2 * call.width); }
  void run(const ActivateBackward& call) const override { deal(call, call.rows, 2 * call.width); }
  void run(const Dropout& call) const override { deal(call, call.rows, call.width); }
  void run(const ScaleColumns& call) const override { deal(call, call.rows, call.width); }
  void run(const ScaleColumnsBackward& call) const override {
    const int64_t tiles =
        hwy::DivCeil(call.rows, kScaleGradRows) * hwy::DivCeil(call.width, kScaleGradColumns);
    deal(call, tiles, std::min(call.rows, kScaleGradRows) * std::min(call.width, kScaleGradColumns));
  }
  void run(const SoftmaxSlice& call) const override { deal(call, call.rows, call.width); }
  void run(const AttentionWeights& call) const override { deal(call, call.rows, call.width); }
  void run(const MixRows& call) const override { deal(call, call.rows, call.picks * call.width); }
  void run(const MixRowsBackward& call) const override { deal(call, call.rows, call.picks * call.width); }
};

const Backend* backend() {
  static const CpuBackend instance;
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
