#include "run/disk_space.hpp"

#include <algorithm>
#include <cmath>

#include "adapter/peft/adapter_writer.hpp"
#include "config/sections/output.hpp"
#include "core/files/folders.hpp"
#include "core/units.hpp"
#include "planner/job_shape.hpp"

namespace peftrun {
namespace {

int64_t float_bytes(const AdapterSpec& adapter) { return 4 * count_parameters(adapter); }

// A new checkpoint is whole before an old one goes, so there is one more than is kept.
int64_t most_checkpoints(const OutputConfig& output, const BatchPlan& plan, bool has_earlier) {
  const Interval& every = output.save_every;
  const auto steps = static_cast<double>(plan.steps());
  double saves = steps;
  if (every.unit != Interval::Unit::kSeconds && !output.saves_best() && !has_earlier) {
    const double unit =
        every.unit == Interval::Unit::kEpochs ? static_cast<double>(plan.steps_per_epoch()) : 1;
    saves = std::min(steps, std::ceil(steps / every.amount / unit));
  }
  return std::min(static_cast<int64_t>(saves), output.keep + (output.saves_best() ? 2 : 1));
}

}  // namespace

OutputSizes OutputSizes::of(const RunInfo& info) {
  const int64_t trained = float_bytes(info.model.adapter);
  int64_t stored = 0;  // The saved adapter holds those that it was trained on top of.
  for (const fs::path& folder : std::set(info.inputs.folders.begin(), info.inputs.folders.end())) {
    const fs::path file = folder / kAdapterWeightsFile;
    if (!folder.empty() && fs::exists(file)) stored += static_cast<int64_t>(fs::file_size(file));
  }
  OutputSizes sizes{.adapter = info.model.adapter.is_new ? trained + stored : std::max(trained, stored)};
  for (const auto& [name, content] : info.inputs.tokenizer_files) sizes.adapter += std::ssize(content);
  sizes.checkpoint =
      sizes.adapter + 3 * trained + (info.model.reference ? float_bytes(*info.model.reference) : 0);
  if (info.config.output->merged)
    sizes.merged = 2 * info.model.units.parameters();  // In 16 bits, which is the least.
  return sizes;
}

std::optional<int64_t> free_bytes(const std::string& folder) {
  std::error_code unknown;
  const fs::space_info disk = fs::space(nearest_existing(folder), unknown);
  return unknown || disk.capacity == 0 ? std::nullopt : std::optional(static_cast<int64_t>(disk.available));
}

int64_t check_disk_space(const RunInfo& info, const BatchPlan& plan, int64_t reusable) {
  const OutputConfig& output = *info.config.output;
  const OutputSizes sizes = OutputSizes::of(info);
  const int64_t count = most_checkpoints(output, plan, reusable > 0);
  const int64_t while_training = count * sizes.checkpoint;
  const int64_t at_the_end = std::min(count, output.keep + (output.saves_best() ? 1 : 0)) * sizes.checkpoint +
                             sizes.adapter + sizes.merged;
  const int64_t needed = std::max(while_training, at_the_end) - reusable;
  const int64_t available = free_bytes(output.dir).value_or(needed);
  if (needed <= available) return needed;
  throw InputError(
      "{}: its disk has {} free, and the run needs {}: up to {} checkpoints of {}, the adapter{}; free some "
      "space, lower output.keep, or choose another output.dir",
      output.dir, format_bytes(available), format_bytes(needed), count, format_bytes(sizes.checkpoint),
      output.merged ? " and the merged model" : "");
}

}  // namespace peftrun
