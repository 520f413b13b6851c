#include "planner/init_costs.hpp"

#include <algorithm>

#include "engine/init/eva_sample.hpp"
#include "engine/init/shared_work.hpp"
#include "engine/init/truncated_svd.hpp"
#include "planner/token_costs.hpp"

namespace peftrun {
namespace {

// Adds a moment at which an SVD runs beside `held` bytes.
void count_svd(InitCosts& costs, double held, const SvdBytes& svd, const Machine& machine) {
  costs.device = std::max(costs.device, held + svd.device + (machine.has_gpus ? 0 : svd.host));
  costs.host = std::max(costs.host, svd.host);
}

// all_reduce_together()'s copy of a block's factors, and MPI's own two.
double reducing_bytes(const JobShape& job, const Block& block) {
  int64_t count = 0;
  for (const Module& module : block.modules()) count += count_parameters(job.adapter, module.path);
  return 3 * kFloat * real(count);
}

InitCosts pissa_costs(const JobShape& job, const Machine& machine) {
  InitCosts costs;
  for (const auto& block : job.model.spec.blocks) {
    costs.device = std::max(costs.device, reducing_bytes(job, *block));
    for (const Modules& group : targets_by_input(job.adapter, *block)) {
      for (const Module& module : group) {
        const ModuleTerms terms = ModuleTerms::of(job, module);
        const bool is_joined = !job.change(module).a_owner.empty();
        const int64_t rows = module.out * (is_joined ? 2 : 1);
        const double copies = terms.frozen_scale ? 3 : (terms.frozen_count > 0 || is_joined ? 2 : 1);
        const double floats = copies * real(rows * module.in) + terms.rank * real(rows + module.in);
        count_svd(costs, kFloat * floats, truncated_svd_bytes(rows, module.in, job.adapter.init_rank),
                  machine);
      }
    }
  }
  return costs;
}

InitCosts eva_costs(const JobShape& job, MemorySettings settings, const Machine& machine) {
  if (settings.kernels == KernelChoice::kFast)
    settings.kernels = KernelChoice::kUnfused;  // See InputRecorder.
  const TokenCosts tokens = TokenCosts::of(job, settings, machine, /*shares_prompts=*/false);
  // A plan that was made without the data knows only one step's tokens.
  const int64_t all_tokens = job.data.held_bytes > 0 ? job.data.train.tokens : EvaSample::kMostTokens;
  const auto up_to = [&](int64_t most) {
    const double places = real(std::max(job.data.train.longest, std::min(all_tokens, most)));
    return BatchSize{places, places, 0, places / 2};
  };
  const BatchSize batch = up_to(EvaSample::kMicroBatchTokens);
  const double flows = (tokens.hidden + tokens.context).at(up_to(EvaSample::kMostTokens)) + tokens.narrowed;
  const int64_t rows = std::min(all_tokens, EvaSample::kMostObserved);
  const double element = machine.dtype == at::kFloat ? 4 : 2;

  InitCosts costs{.device = flows + tokens.scoring_head.at(batch)};  // A trained embedding's or head's work.
  for (const auto& block : job.model.spec.blocks) {
    const std::vector<Modules> groups = targets_by_input(job.adapter, *block);
    double held = flows;
    for (const Modules& group : groups) {
      const Module& module = group.front();
      const double share = module.part == Module::Part::kExpert
                               ? real(job.model.spec.experts_per_token) / real(job.model.spec.experts)
                               : 1;
      held += element * share * real(rows * module.in);
    }
    costs.device =
        std::max(costs.device, held + std::max(tokens.forward.at(batch), reducing_bytes(job, *block)));
    for (const Modules& group : groups) {
      const int64_t in = group.front().in;
      count_svd(costs, held + kFloat * real(rows * in), truncated_svd_bytes(rows, in, job.adapter.rank),
                machine);
    }
  }
  return costs;
}

}  // namespace

InitCosts InitCosts::of(const JobShape& job, const MemorySettings& settings, const Machine& machine) {
  if (job.adapter.init == AdapterInit::kDefault) return {};
  return job.adapter.init == AdapterInit::kPissa ? pissa_costs(job, machine)
                                                 : eva_costs(job, settings, machine);
}

}  // namespace peftrun
