#include "kernels/api/page_rows.hpp"
#include "kernels/cuda/access.cuh"
#include "kernels/cuda/launch.cuh"

namespace peftrun::kernels::cuda {
namespace {

template <class A>
__global__ void __launch_bounds__(kBlockThreads) gather_page_rows(const GatherPageRows call) {
  for (int64_t item = first_item(); item < call.planes * call.count * call.width / A::kLanes;
       item += item_step()) {
    const auto [row, column] = place_of<A>(item, call.width);
    A::store(A::load(call.page_of(row), call.start_of(row) + column), call.y, item * A::kLanes);
  }
}

}  // namespace

void enqueue(const Queue& queue, const GatherPageRows& call) {
  with_access(call.type, {call.y}, {call.offset, call.width}, [&](auto access) {
    using A = decltype(access);
    queue.launch("gather_page_rows", gather_page_rows<A>,
                 grid_for_items(call.planes * call.count * call.width / A::kLanes), call);
  });
}

}  // namespace peftrun::kernels::cuda
