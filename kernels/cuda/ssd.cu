#include "kernels/cuda/ssd_chunk.cuh"

namespace peftrun::kernels::cuda {
namespace {

// A head's state between calls. The data is null if none is kept.
__device__ View<float> kept_state(const SsdScan& call, int64_t sequence, int64_t head) {
  const SsdShape& shape = call.in.shape;
  return {
      call.states == nullptr ? nullptr : call.states + (sequence * shape.heads + head) * shape.head_state(),
      static_cast<int>(shape.head_size)};
}

struct StatePass {
  SsdScan call;
  // Whether it takes each sequence's last chunk, or all the others. The last overwrites the kept state, so it
  // waits until the outputs have read that.
  bool finishes;
};

template <class T>
__global__ void __launch_bounds__(kBlockThreads, 1) ssd_pass_states(const StatePass pass) {
  const SsdScan& call = pass.call;
  const SsdInputs& in = call.in;
  for (int64_t number = blockIdx.x; number < SsdStateTile::count(in); number += gridDim.x) {
    const SsdStateTile tile = SsdStateTile::numbered(in, number);
    if (tile.chunks == 0) continue;
    const View<float> kept = kept_state(call, tile.sequence, tile.head);
    const int first = pass.finishes ? tile.chunks - 1 : 0;
    Tile state = tile.zeros(in);
    for (int index = first; index < tile.chunks - (pass.finishes ? 0 : 1); ++index) {
      const SsdHead<T> h = tile.in_chunk<T>(in, index);
      const View<float> entering = h.chunk.is_first ? kept : h.entering_in(call.chunk_states);
      if (index == first && entering.data != nullptr)
        state.for_each(
            [&](const Element& e) { state[e] = entering(tile.row + e.row, tile.column + e.column); });
      h.load_decays(/*with_square=*/false);
      state.for_each([&](const Element& e) { state[e] *= h.whole_decay(); });
      state.add_product(h.b().from(0, tile.row).transposed(), h.x().from(0, tile.column), h.chunk.count,
                        SsdShared::writes());
      state.store((h.chunk.is_last ? kept : h.leaving_in(call.chunk_states)).from(tile.row, tile.column));
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads, 1) ssd_chunk_outputs(const SsdScan call) {
  const SsdInputs& in = call.in;
  const int64_t batches = in.shape.batches();
  for (int64_t item = blockIdx.x; item < Chunk::numbers(in) * batches; item += gridDim.x) {
    const int64_t sequence = Chunk::sequence_of(in, item / batches);
    const HeadBatch batch = in.shape.batch(item % batches);
    SsdHead<T> h{in, Chunk::numbered(in, item / batches), batch.first, batch.group};
    if (h.chunk.count <= 0) continue;
    Tile cb = h.cb();
    for (; h.head < batch.end; ++h.head) {
      h.load_decays(/*with_square=*/true);
      cb.for_each([&](const Element& e) {
        SsdShared::pairs().at(e.row, e.column) = cb[e] * SsdShared::decays()(e.row, e.column);
      });
      const View<float> entering =
          h.chunk.is_first ? kept_state(call, sequence, h.head) : h.entering_in(call.chunk_states);
      for (int column = 0; column < h.head_size(); column += kTileSide) {
        const View<const T> x = h.x().from(0, column);
        Tile output(h.chunk.count, tile_extent(h.head_size(), column));
        if (entering.data != nullptr) {
          output.add_product(h.c(), entering.from(0, column), h.state_size());
          output.scale_rows(SsdShared::from_start());
        }
        output.add_product(SsdShared::pairs(), x, h.chunk.count, SsdShared::step());
        output.for_each([&](const Element& e) { output[e] += in.skip[h.head] * x(e.row, e.column); });
        output.store(h.head_in(static_cast<T*>(call.output), in.shape.x_width()).from(0, column));
      }
    }
  }
}

}  // namespace

void enqueue(const Queue& queue, const SsdScan& call) {
  const SsdInputs& in = call.in;
  const Grid tiles{SsdStateTile::count(in), kBlockThreads, SsdShared::kPassFloats};
  with_element(in.type, [&](auto element) {
    using T = decltype(element);
    if (in.tokens > kSsdChunk)
      queue.launch("ssd_pass_states", ssd_pass_states<T>, tiles, StatePass{call, /*finishes=*/false});
    queue.launch("ssd_chunk_outputs", ssd_chunk_outputs<T>,
                 {Chunk::numbers(in) * in.shape.batches(), kBlockThreads, SsdShared::kChunkFloats}, call);
    if (call.states != nullptr)
      queue.launch("ssd_pass_states", ssd_pass_states<T>, tiles, StatePass{call, /*finishes=*/true});
  });
}

}  // namespace peftrun::kernels::cuda
