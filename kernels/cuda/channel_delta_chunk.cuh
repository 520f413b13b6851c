#pragma once

#include "kernels/api/channel_delta_rule.hpp"
#include "kernels/cuda/delta_scans.cuh"

// The delta rule with a decay for each channel takes the gated delta rule's scans. For them it stores q and k
// with their decays and scales applied, which leaves the vectors of factors with just 1 and beta.
namespace peftrun::kernels::cuda {

// The call as the scans take it: its `scratch` starts after the arrays of a ChannelHead.
template <class Call>
Call past_channel_scratch(Call call) {
  call.scratch += call.in.tokens * channel_scratch(call.in.shape);
  return call;
}

template <class T>
struct ChannelHead : ChunkHead<T> {
  __device__ View<const float> log_decay() const {
    return this->q_in(this->in.log_decay, this->in.shape.key_width());
  }

  // What prepare_channel_chunks leaves.
  __device__ View<float> reading_q() const { return by_channel(0); }    // a * Q
  __device__ View<float> reading_k() const { return by_channel(1); }    // a * K
  __device__ View<float> writing_k() const { return by_channel(2); }    // e * K
  __device__ View<float> since_start() const { return by_channel(3); }  // a
  __device__ float whole_decay(int key) const { return since_start()(this->chunk.count - 1, key); }

 private:
  __device__ View<float> by_channel(int index) const {
    const int64_t width = this->in.shape.key_width();
    return this->q_in(this->scratch - (index + 1) * this->in.tokens * width, width);
  }
};

// Two matrices over pairs of tokens i >= j share the second square. That of k has no diagonal.
__device__ inline float& pair_by_q(int i, int j) { return shared_square(1).at(j, i); }
__device__ inline float& pair_by_k(int i, int j) { return shared_square(1).at(i, j); }

// Computes all that does not depend on the state. `scratch` is past_channel_scratch()'s.
void prepare_channel_chunks(const Queue& queue, const DeltaInputs& in, float* scratch);

}  // namespace peftrun::kernels::cuda
