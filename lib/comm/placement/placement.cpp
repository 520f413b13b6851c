#include "comm/placement/placement.hpp"

#include <ATen/Parallel.h>

#include <algorithm>

#include "core/console/log.hpp"
#include "core/strings.hpp"
#include "core/units.hpp"
#include "device/missing_gpu.hpp"
#include "kernels/cpu/backend.hpp"

namespace peftrun {
namespace {

constexpr int kOldestCapability = 75;
constexpr int kBFloat16Capability = 80;

at::Device take_gpu(World& world, const GpuSurvey& survey, std::string_view cpu_option) {
  const int index = world.phase("check", [&] {
    if (survey.visible.empty()) {
      throw InputError("{}, but {}; or to compute on the CPU, pass {}",
                       survey.why_expected.value_or("the job needs a GPU for each rank"), survey.why_none,
                       cpu_option);
    }
    return gpu_index(static_cast<int>(survey.visible.size()), world.index_on_host(),
                     static_cast<int>(world.host_ranks().size()));
  });
  const GpuInfo& info = survey.visible[index];
  const std::vector<std::string> uuids = world.exchange(info.uuid);
  world.phase("check", [&] {
    check_distinct_gpus(uuids);
    if (info.capability < kOldestCapability) {
      throw InputError("{} is sm_{}, and peftrun needs sm_{} or newer; use another GPU, or {}", info.name,
                       info.capability, kOldestCapability, cpu_option);
    }
    open_gpu(index);
  });
  return {at::kCUDA, static_cast<at::DeviceIndex>(index)};
}

bool has_bfloat16(at::Device device) { return device.is_cpu() || computes_bfloat16(gpu().info()); }

at::ScalarType choose_dtype(World& world, at::Device device, Precision precision) {
  if (precision != Precision::kBFloat16)
    return dtype_for(precision, device.is_cuda(), all_have_bfloat16(world, device));
  world.phase("check", [&] {
    if (has_bfloat16(device)) return;
    throw InputError("model.dtype is bfloat16, which {} does not have; use float16 or auto",
                     gpu().info().name);
  });
  return at::kBFloat16;
}

}  // namespace

int gpu_index(int visible, int index_on_host, int ranks_on_host) {
  if (visible == 1) return 0;
  if (ranks_on_host > visible) {
    throw InputError("{} ranks run on {}, which shows them {} GPUs; start one rank for each GPU",
                     ranks_on_host, host_name(), visible);
  }
  return index_on_host;
}

void check_distinct_gpus(std::span<const std::string> uuids) {
  for (auto later = uuids.begin(); later != uuids.end(); ++later) {
    const auto earlier = std::find(uuids.begin(), later, *later);
    if (earlier == later) continue;
    throw InputError(
        "ranks {} and {} would share GPU {}; start one rank for each GPU, and check CUDA_VISIBLE_DEVICES",
        earlier - uuids.begin(), later - uuids.begin(), *later);
  }
}

Compute place_rank(World& world, DeviceChoice device, Precision precision, KernelChoice kernels,
                   std::string_view cpu_option) {
  const GpuSurvey survey =
      world.phase("check", [&] { return device == DeviceChoice::kCpu ? GpuSurvey() : survey_gpus(); });
  // One rank that has a GPU, or is meant to, makes it a GPU job. A host whose GPUs are missing is then an
  // error, not a slow member.
  const bool any_gpu = world.smallest(survey.visible.empty() && !survey.why_expected ? 1 : 0) == 0;
  Compute compute{.reference = kernels == KernelChoice::kReference, .fused = kernels == KernelChoice::kFast};
  if (any_gpu || device == DeviceChoice::kCuda) {
    compute.device = take_gpu(world, survey, cpu_option);
  } else if (device == DeviceChoice::kAuto && nvidia_driver_version() && !are_gpus_hidden()) {
    log::warn("running on the CPU though this host has an NVIDIA driver: {}", survey.why_none);
  }
  compute.dtype = choose_dtype(world, compute.device, precision);
  return compute;
}

bool computes_bfloat16(const GpuInfo& info) { return info.capability >= kBFloat16Capability; }

at::ScalarType dtype_for(Precision precision, bool on_gpu, bool has_bfloat16) {
  if (precision == Precision::kFloat32 || (precision == Precision::kAuto && !on_gpu)) return at::kFloat;
  if (precision == Precision::kAuto) return has_bfloat16 ? at::kBFloat16 : at::kHalf;
  return precision == Precision::kFloat16 ? at::kHalf : at::kBFloat16;
}

bool all_have_bfloat16(World& world, at::Device device) {
  return world.smallest(has_bfloat16(device) ? 1 : 0) == 1;
}

std::string describe_device(at::Device device) {
  if (device.is_cuda()) {
    const GpuInfo& info = gpu().info();
    return fmt::format("{} (GPU {}, sm_{}, {})", info.name, static_cast<int>(device.index()), info.capability,
                       format_bytes(info.memory_bytes));
  }
  const int threads = at::get_num_threads();
  return fmt::format("CPU ({}, {} thread{})", kernels::cpu_instruction_set(), threads,
                     threads == 1 ? "" : "s");
}

}  // namespace peftrun
