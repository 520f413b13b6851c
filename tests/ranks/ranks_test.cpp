// Every rank runs these cases, in the same order, under mpirun.

#include <ATen/TensorOperators.h>
#include <ATen/ops/zeros.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "comm/mpi_collectives.hpp"
#include "config/sections/train.hpp"
#include "core/files/scratch_folder.hpp"
#include "doctor/collective_checks.hpp"
#include "doctor/compare.hpp"
#include "doctor/tiny_job.hpp"
#include "formats/safetensors.hpp"
#include "late_collectives.hpp"
#include "optim/sharded_adamw.hpp"
#include "shared_world.hpp"

namespace peftrun {
namespace {

using Catch::Matchers::ContainsSubstring;

std::unique_ptr<Collectives> connect_late(World& all, const Group& group, at::Device device, double timeout) {
  return std::make_unique<LateCollectives>(group, connect(all, group, device, timeout));
}

}  // namespace

TEST_CASE("MPI collectives give known values, whole and in pieces") {
  const int64_t piece_bytes = GENERATE(kGiB, int64_t{4096});
  const auto group = connect_mpi(world(), Group::of_all(world()), kTimeout, piece_bytes);
  for (const CheckResult& result : check_collectives(*group, at::kCPU)) {
    CAPTURE(result.name, result.detail);
    CHECK(result.ok);
  }
}

TEST_CASE("the collectives' check names a part that is wrong") {
  // Its reduce-scatter keeps this rank's own share, and adds nothing.
  struct Faulty final : Collectives {
    explicit Faulty(const Group& group)
        : Collectives(group), real(connect(world(), group, at::kCPU, kTimeout)) {}
    Pending all_gather(const Tensor& whole, const Tensor& part) override {
      return real->all_gather(whole, part);
    }
    Pending reduce_scatter(const Tensor& part, const Tensor& whole) override {
      part.copy_(whole[rank()]);
      return {};
    }
    Pending all_reduce(const Tensor& values) override { return real->all_reduce(values); }
    Pending scatter(const Tensor& part, const Tensor& whole, int root) override {
      return real->scatter(part, whole, root);
    }
    std::unique_ptr<Collectives> real;
  } faulty(Group::of_all(world()));
  CHECK(DoctorReport{.checks = check_collectives(faulty, at::kCPU)}.failures() ==
        std::vector<std::string>{"reduce-scatter"});
}

TEST_CASE("a collective that a rank does not join times out") {
  const auto group = connect_mpi(world(), Group::of_all(world()), 0.05);
  const Tensor values = at::zeros({1});
  if (world().is_root())
    CHECK_THROWS_WITH(group->all_reduce(values).wait(), ContainsSubstring("distributed.timeout"));
  world().exchange("");
  if (!world().is_root()) group->all_reduce(values);
  world().exchange("");
}

TEST_CASE("all ranks learn of one rank's failure in a phase") {
  const auto fail_on_last = [] {
    if (world().rank() == world().size() - 1) throw InputError("bad file");
  };
  try {
    world().phase("test", fail_on_last);
    FAIL("no failure");
  } catch (const AgreedFailure& failure) {
    CHECK(failure.code() == ExitCode::kBadInput);
    CHECK_THAT(failure.what(), ContainsSubstring("on rank 2") && ContainsSubstring("bad file"));
  }
}

TEST_CASE("gradient shards of 3 and 4 have norm 5, and a limit of 1 makes them 0.6 and 0.8") {
  const auto group = connect(world(), Group::of_all(world()), at::kCPU, kTimeout);
  const Tensor flat = at::zeros({world().size()});
  const std::vector<ParameterBlock> blocks{{flat, {3, 3, 3}, {{flat.detach().requires_grad_()}}}};
  // With a huge epsilon and rate, AdamW's first step subtracts the clipped gradient itself.
  ShardedAdamW optimizer(blocks, {.adam_betas = {0.9, 0.999}, .adam_epsilon = 1e8, .max_grad_norm = 1},
                         *group);
  const auto norm_with = [&](float last_ranks_part) {
    optimizer.gradients().clear();
    optimizer.gradients().begin_block(0);
    const Tensor gradient = blocks[0].parameters[0].value.grad();
    if (world().is_root()) gradient[0].fill_(3);
    if (world().rank() == world().size() - 1) gradient[1].fill_(last_ranks_part);
    optimizer.gradients().end_block(0);
    return optimizer.gradient_norm();
  };
  CHECK(std::isinf(norm_with(INFINITY)));  // Every rank sees one rank's overflow.
  CHECK(norm_with(4) == 5);
  optimizer.step(1e8, 5);
  CHECK(relative_error(flat, upload(std::vector<float>{-0.6F, -0.8F, 0}, at::kCPU)) < 1e-6);
}

TEST_CASE("training is the same when every collective is as late as allowed") {
  const std::vector<std::string> overrides = GENERATE(values<std::vector<std::string>>({
      {},
      {"adapter.targets=[q_proj, lm_head]", "adapter.modules_to_save=[embed_tokens, norm]"},
      {"distributed.offload=both", "train.micro_batch_tokens=1"},
      {"model.quantization=none", "train.gradient_checkpointing=false", "train.micro_batch_tokens=1"},
  }));
  const Compute compute{.reference = GENERATE(false, true)};
  CAPTURE(overrides, compute.reference);
  CHECK(train_tiny_model(compute, overrides, world(), connect_late) ==
        train_tiny_model(compute, overrides, world()));
}

TEST_CASE("a weight is readable only under its lease, and a copy kept longer is poisoned") {
  const ScratchFolder folder;
  const Tensor values = keyed_values({4, 8}, 1);
  stage_safetensors(folder.path() / "weights", {{"a", values}, {"b", values * 2}, {"c", values * 3}})
      .commit();
  ModelUnits model;
  for (const auto& [name, tensor] : open_safetensors(folder.path() / "weights"))
    model.units.push_back({{name, LazyTensor::from(tensor), 0, 4}});
  // Hosts with unequal numbers of ranks make groups like the second.
  const Group uneven = world().rank() < 2 ? Group{{0, 1}, world().rank()} : Group{{2}, 0};
  const auto group =
      connect_late(world(), GENERATE(true, false) ? Group::of_all(world()) : uneven, at::kCPU, kTimeout);
  const ShardedBase base =
      ShardedBase::load(SplitUnits::of(model, 0), {}, {}, /*offload=*/true, *group, world());
  GatherWindow window(base, *group, {});
  window.plan({0, 1, 2, 2, 1});
  CHECK_THROWS_WITH(window.acquire(1), ContainsSubstring("planned order"));

  Tensor kept;
  const WeightSource* source = nullptr;
  {
    const Lease lease = window.acquire(0);
    source = &lease.weights();
    kept = source->weight("a").dense({});
    CHECK(kept.equal(values));
    CHECK_THROWS_WITH(source->weight("b"), ContainsSubstring("lease"));
    CHECK_THROWS_WITH(window.acquire(1), ContainsSubstring("one unit"));
  }
  CHECK_THROWS_WITH(source->weight("a"), ContainsSubstring("lease"));
  CHECK(window.acquire(1).weights().weight("b").dense({}).equal(values * 2));
  CHECK(kept.isnan().all().item<bool>());

  const int64_t gathered = window.gathered_bytes();
  CHECK(window.acquire(2).weights().weight("c").dense({}).equal(values * 3));
  CHECK(window.acquire(2).weights().weight("c").dense({}).equal(values * 3));
  CHECK(window.acquire(1).weights().weight("b").dense({}).equal(values * 2));
  CHECK(window.gathered_bytes() == gathered);  // The backward pass finds both units still there.
}

}  // namespace peftrun
