#include "doctor/doctor.hpp"

#include <algorithm>

#include "comm/liveness/gpu_watchdog.hpp"
#include "comm/placement/cores.hpp"
#include "comm/placement/placement.hpp"
#include "core/console/log.hpp"
#include "device/gpu.hpp"
#include "doctor/collective_checks.hpp"
#include "doctor/compare.hpp"
#include "doctor/device_checks.hpp"
#include "doctor/tiny_job.hpp"
#include "doctor/versions.hpp"

namespace peftrun {
namespace {

constexpr double kTimeoutSeconds = 120;

std::vector<at::ScalarType> compute_types(at::Device device, World& world) {
  if (!all_have_bfloat16(world, device)) return {at::kFloat, at::kHalf};
  return {at::kFloat, at::kBFloat16, at::kHalf};
}

// The first failure among the ranks, or else the root's result.
CheckResult agree_on(const CheckResult& mine, World& world) {
  const std::vector<std::string> all = world.exchange((mine.ok ? "+" : "-") + mine.detail);
  const auto failed =
      std::ranges::find_if(all, [](const std::string& result) { return result.starts_with('-'); });
  if (failed == all.end()) return {mine.name, true, all.front().substr(1)};
  return {mine.name, false, fmt::format("on rank {}: {}", failed - all.begin(), failed->substr(1))};
}

// A check that throws has failed, and the others still run.
CheckResult attempt(const std::string& name, const std::function<CheckResult()>& check) {
  try {
    return check();
  } catch (const c10::Error& error) {
    return {name, false, error.what_without_backtrace()};
  } catch (const Error& error) {
    return {name, false, error.what()};
  }
}

bool has_learned(const std::vector<double>& losses) { return losses.back() < 0.9 * losses.front(); }

// The fused kernels run as in a large job, with offload and gradient checkpointing. `expected` is from the
// unfused reference ops, without either.
CheckResult check_training(const Compute& compute, const std::vector<double>& expected, World& world) {
  const std::vector<double> losses = train_tiny_model(compute, {"distributed.offload=both"}, world);
  const double error = relative_error(upload(losses, at::kCPU), upload(expected, at::kCPU));
  return {"training " + dtype_name(compute.dtype),
          has_learned(losses) && error <= rounding_tolerance(compute.dtype),
          fmt::format("loss {:.3f} -> {:.3f}, within {:.1e} of the reference kernels", losses.front(),
                      losses.back(), error)};
}

}  // namespace

DoctorReport examine(DeviceChoice device_choice, World& world,
                     const std::function<void(const std::string&)>& show) {
  claim_cores(world);
  const Compute fastest =
      place_rank(world, device_choice, Precision::kAuto, KernelChoice::kFast, "--device cpu");
  const at::Device device = fastest.device;
  const auto watchdog = watch_gpu(world, device, kTimeoutSeconds);
  const std::vector<at::ScalarType> types = compute_types(device, world);
  DoctorReport report{.device = device.is_cuda() ? "cuda" : "cpu",
                      .built_with_cuda = built_with_cuda(),
                      .versions = library_versions()};
  const std::vector<std::string> hosts = world.exchange(host_name());
  const std::vector<std::string> devices = world.exchange(describe_device(device));
  for (int rank = 0; rank < world.size(); ++rank) report.ranks.push_back({hosts[rank], devices[rank]});
  show(report.header());
  const auto add = [&](const CheckResult& result) {
    show(DoctorReport::line(report.checks.emplace_back(agree_on(result, world))));
  };
  const auto run = [&](const std::string& name, const std::function<CheckResult()>& check) {
    log::info("checking {}", name);
    log::set_speaking(false);
    add(attempt(name, check));
    log::set_speaking(world.is_root());
  };

  log::info("checking the kernels");
  std::ranges::for_each(world.phase("checking the kernels", [&] { return check_kernels(device); }), add);
  for (const at::ScalarType dtype : types) {
    run("attention " + dtype_name(dtype), [&] { return check_attention({device, dtype}); });
  }
  run("GEMM " + dtype_name(fastest.dtype), [&] { return check_gemm(fastest); });
  run("offload copies", [&] { return check_offload_copies(device); });

  log::info("checking the collectives");
  // Held out here, so that an error is printed before the communicator's teardown can block on the other
  // ranks.
  std::unique_ptr<Collectives> everyone;
  world.lockstep("checking the collectives", [&] {
    everyone = connect(world, Group::of_all(world), device, kTimeoutSeconds);
    std::ranges::for_each(check_collectives(*everyone, device), add);
    add(check_gather_rate(*everyone, device));
    everyone.reset();
  });

  std::vector<double> expected;
  const std::string reference_name = "training with the reference kernels";
  run(reference_name, [&] {
    expected = train_tiny_model({.device = device, .reference = true}, {"train.gradient_checkpointing=false"},
                                world);
    return CheckResult{reference_name, has_learned(expected),
                       fmt::format("loss {:.3f} -> {:.3f}", expected.front(), expected.back())};
  });
  for (const at::ScalarType dtype : types) {
    run("training " + dtype_name(dtype), [&] { return check_training({device, dtype}, expected, world); });
  }
  show(report.tally());
  return report;
}

}  // namespace peftrun
