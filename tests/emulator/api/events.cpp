// The runtime's streams and events.
#include <chrono>
#include <memory>

#include "emulator/api/device.hpp"
#include "emulator/streams.hpp"
#include "emulator/trace.hpp"

namespace emulator {
namespace {

using Clock = std::chrono::steady_clock;

// Any thread may ask for its mark while another records it.
class Event {
 public:
  static Event& of(cudaEvent_t handle) { return *reinterpret_cast<Event*>(handle); }

  Stream::Mark mark() const {
    const std::scoped_lock lock(mutex_);
    return mark_;
  }
  void record(Stream& stream) {
    if (time) stream.enqueue([reached = time] { *reached = Clock::now(); });
    const std::scoped_lock lock(mutex_);
    mark_ = stream.mark();
  }

  std::shared_ptr<Clock::time_point> time;  // Null if timing is disabled.

 private:
  mutable std::mutex mutex_;
  Stream::Mark mark_;
};

cudaError_t query(const Stream::Mark& mark) { return mark.is_reached() ? cudaSuccess : cudaErrorNotReady; }

cudaError_t wait_for(const Stream::Mark& mark, const char* call) {
  trace_host_wait(call);
  mark.reach();
  return cudaSuccess;
}

}  // namespace

extern "C" {

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned /*flags*/) {
  use_device();
  *handle = Stream::create().handle();
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* handle, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(handle, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t /*handle*/) { return cudaSuccess; }

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t handle) { return query(Stream::of(handle).mark()); }

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return wait_for(Stream::of(handle).mark(), "cudaStreamSynchronize");
}

cudaError_t cudaDeviceSynchronize() {
  use_device();
  trace_host_wait("cudaDeviceSynchronize");
  Stream::finish_all();
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned flags) {
  use_device();
  *handle = reinterpret_cast<cudaEvent_t>(new Event);
  if ((flags & cudaEventDisableTiming) == 0) Event::of(*handle).time = std::make_shared<Clock::time_point>();
  return cudaSuccess;
}

// The interpreter's time, which says nothing of a GPU's.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!Event::of(start).time || !Event::of(end).time) return record_error(cudaErrorInvalidResourceHandle);
  *milliseconds =
      std::chrono::duration<float, std::milli>(*Event::of(end).time - *Event::of(start).time).count();
  return query(Event::of(end).mark());
}

cudaError_t cudaEventDestroy(cudaEvent_t handle) {
  delete &Event::of(handle);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  Event::of(event).record(Stream::of(stream));
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned /*flags*/) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return query(Event::of(event).mark()); }

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return wait_for(Event::of(event).mark(), "cudaEventSynchronize");
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  Stream::of(stream).enqueue([mark = Event::of(event).mark()] { mark.reach(); });
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  Stream::of(stream).enqueue([=] { function(argument); });
  return cudaSuccess;
}

// Graphs are not emulated, so no stream is ever captured.
cudaError_t cudaStreamIsCapturing(cudaStream_t /*stream*/, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* /*id*/, cudaGraph_t* /*graph*/,
                                     const cudaGraphNode_t** /*dependencies*/,
                                     const cudaGraphEdgeData** /*edges*/, size_t* /*count*/) {
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* /*mode*/) { return cudaSuccess; }
}

}  // namespace emulator
