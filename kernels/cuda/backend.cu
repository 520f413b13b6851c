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
#include "kernels/api/quantized.hpp"
#include "kernels/api/rotary.hpp"
#include "kernels/api/sampling.hpp"
#include "kernels/api/scale_columns.hpp"
#include "kernels/api/softmax.hpp"
#include "kernels/api/ssd.hpp"
#include "kernels/api/streams.hpp"
#include "kernels/cuda/backend.hpp"
#include "kernels/cuda/launch.cuh"

namespace peftrun::kernels {
namespace cuda {

// Each chooses its kernel's variant and grid, and launches it. No header declares them, since every .cu file
// would then be rebuilt for a new one.
void enqueue(const Queue& queue, const Quantize4Bit& call);
void enqueue(const Queue& queue, const Unpack& call);
void enqueue(const Queue& queue, const PackedMatmul& call);
void enqueue(const Queue& queue, const AddOuterProducts& call);
void enqueue(const Queue& queue, const ColumnDots& call);
void enqueue(const Queue& queue, const Norm& call);
void enqueue(const Queue& queue, const NormBackward& call);
void enqueue(const Queue& queue, const Rotary& call);
void enqueue(const Queue& queue, const Activate& call);
void enqueue(const Queue& queue, const ActivateBackward& call);
void enqueue(const Queue& queue, const Xielu& call);
void enqueue(const Queue& queue, const XieluBackward& call);
void enqueue(const Queue& queue, const ClampedSwiglu& call);
void enqueue(const Queue& queue, const ClampedSwigluBackward& call);
void enqueue(const Queue& queue, const Dropout& call);
void enqueue(const Queue& queue, const DoraScales& call);
void enqueue(const Queue& queue, const ScaleColumns& call);
void enqueue(const Queue& queue, const ScaleColumnsBackward& call);
void enqueue(const Queue& queue, const SoftmaxSlice& call);
void enqueue(const Queue& queue, const SampleTokens& call);
void enqueue(const Queue& queue, const DivergenceSlice& call);
void enqueue(const Queue& queue, const AttentionWeights& call);
void enqueue(const Queue& queue, const FillCaches& call);
void enqueue(const Queue& queue, const AttendCached& call);
void enqueue(const Queue& queue, const MixStreams& call);
void enqueue(const Queue& queue, const MixStreamsBackward& call);
void enqueue(const Queue& queue, const AddToStreams& call);
void enqueue(const Queue& queue, const AddToStreamsBackward& call);
void enqueue(const Queue& queue, const MixRows& call);
void enqueue(const Queue& queue, const MixRowsBackward& call);
void enqueue(const Queue& queue, const SsdScan& call);
void enqueue(const Queue& queue, const SsdScanBackward& call);
void enqueue(const Queue& queue, const Convolve& call);
void enqueue(const Queue& queue, const ConvolveBackward& call);
void enqueue(const Queue& queue, const GatedConvolve& call);
void enqueue(const Queue& queue, const GatedConvolveBackward& call);
void enqueue(const Queue& queue, const ChannelDeltaRule& call);
void enqueue(const Queue& queue, const ChannelDeltaRuleBackward& call);
void enqueue(const Queue& queue, const DeltaRule& call);
void enqueue(const Queue& queue, const DeltaRuleBackward& call);

}  // namespace cuda

namespace {

using cuda::throw_on_error;

template <class Call>
void add_queued(Backend& backend, const cuda::Queue& queue) {
  backend.add<Call>([queue](const Call& call) { cuda::enqueue(queue, call); });
}

class CudaMemory final : public Memory {
 public:
  explicit CudaMemory(cudaStream_t stream) : stream_(stream) {}

  Allocation allocate(size_t bytes) override {
    void* start = nullptr;
    throw_on_error(cudaMalloc(&start, bytes), "allocating memory");
    // Freeing fails only after an earlier error, which the call that met it has reported.
    return {static_cast<std::byte*>(start), [](std::byte* allocated) { cudaFree(allocated); }};
  }
  void upload(void* to, const void* from, size_t bytes) override {
    copy(to, from, bytes, cudaMemcpyHostToDevice);
  }
  void download(void* to, const void* from, size_t bytes) override {
    copy(to, from, bytes, cudaMemcpyDeviceToHost);
  }

 private:
  void copy(void* to, const void* from, size_t bytes, cudaMemcpyKind direction) {
    throw_on_error(cudaMemcpyAsync(to, from, bytes, direction, stream_), "copying memory");
    throw_on_error(cudaStreamSynchronize(stream_), "waiting for the stream");
  }

  cudaStream_t stream_;
};

}  // namespace

Backend make_cuda_backend(void* stream, int64_t max_blocks) {
  const cuda::Queue queue{static_cast<cudaStream_t>(stream), max_blocks};
  Backend backend;
  add_queued<Quantize4Bit>(backend, queue);
  add_queued<Unpack>(backend, queue);
  add_queued<PackedMatmul>(backend, queue);
  add_queued<AddOuterProducts>(backend, queue);
  add_queued<ColumnDots>(backend, queue);
  add_queued<Norm>(backend, queue);
  add_queued<NormBackward>(backend, queue);
  add_queued<Rotary>(backend, queue);
  add_queued<Activate>(backend, queue);
  add_queued<ActivateBackward>(backend, queue);
  add_queued<Xielu>(backend, queue);
  add_queued<XieluBackward>(backend, queue);
  add_queued<ClampedSwiglu>(backend, queue);
  add_queued<ClampedSwigluBackward>(backend, queue);
  add_queued<Dropout>(backend, queue);
  add_queued<DoraScales>(backend, queue);
  add_queued<ScaleColumns>(backend, queue);
  add_queued<ScaleColumnsBackward>(backend, queue);
  add_queued<SoftmaxSlice>(backend, queue);
  add_queued<SampleTokens>(backend, queue);
  add_queued<DivergenceSlice>(backend, queue);
  add_queued<AttentionWeights>(backend, queue);
  add_queued<FillCaches>(backend, queue);
  add_queued<AttendCached>(backend, queue);
  add_queued<MixStreams>(backend, queue);
  add_queued<MixStreamsBackward>(backend, queue);
  add_queued<AddToStreams>(backend, queue);
  add_queued<AddToStreamsBackward>(backend, queue);
  add_queued<MixRows>(backend, queue);
  add_queued<MixRowsBackward>(backend, queue);
  add_queued<SsdScan>(backend, queue);
  add_queued<SsdScanBackward>(backend, queue);
  add_queued<Convolve>(backend, queue);
  add_queued<ConvolveBackward>(backend, queue);
  add_queued<GatedConvolve>(backend, queue);
  add_queued<GatedConvolveBackward>(backend, queue);
  add_queued<ChannelDeltaRule>(backend, queue);
  add_queued<ChannelDeltaRuleBackward>(backend, queue);
  add_queued<DeltaRule>(backend, queue);
  add_queued<DeltaRuleBackward>(backend, queue);
  return backend;
}

std::unique_ptr<Memory> make_cuda_memory(void* stream) {
  return std::make_unique<CudaMemory>(static_cast<cudaStream_t>(stream));
}

}  // namespace peftrun::kernels
